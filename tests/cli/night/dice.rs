//! Random choices that follow from a seed. They use no library, so an upgrade can't change a night.

/// A SplitMix64 generator.
pub struct Dice(u64);

impl Dice {
    /// Each purpose has its own dice, so that the order in which jobs arrive changes few choices.
    pub fn new(seed: u64, purpose: &str) -> Self {
        purpose.bytes().fold(Self(seed), |mut dice, byte| Self(dice.roll() ^ u64::from(byte)))
    }

    fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.roll() % limit as u64) as usize
    }

    pub fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Keeps each choice with this chance in percent, in the order given.
    pub fn some<T: Copy>(&mut self, choices: &[T], chance: usize) -> Vec<T> {
        choices.iter().copied().filter(|_| self.percent(chance)).collect()
    }
}
