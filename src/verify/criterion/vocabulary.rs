//! The words that criteria use to talk about checks. To teach a language, add its words here.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::toolchain::gate::Gate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Names(Gate),
    /// Names a gate, but has everyday senses too: "date format", "user types".
    Hints(Gate),
    Compiles,
    Pass,
    /// Means success only right next to a check: "green", "works".
    Fine,
    Fail,
    /// What there should be none of: "errors".
    Fault,
    Not,
    Zero,
    Exit,
    Run,
    Verify,
    Browser,
    /// Introduces the means: "tests pass *with* cargo test".
    With,
    In,
    And,
    If,
    /// Shows that "passes" means "hands over".
    Handed,
    /// The check is a person's to make: "manually".
    ByHand,
    Filler,
    Other,
    Comma,
    Colon,
    Open,
    Close,
    Stop,
    /// A safe command that was found in the text, by its index among those found.
    Command(usize),
}

use Meaning::*;

/// The words for each meaning, in lower case. A final `*` stands for an ending. In a language that is written without
/// spaces, the longest entry that fits is used.
const WORDS: &[(Meaning, &str)] = &[
    (
        Names(Gate::Typecheck),
        "typecheck* type-check* check-types typescript tsc vue-tsc svelte-check mypy pyright",
    ),
    (
        Names(Gate::Typecheck),
        "typprüfung typenprüfung typage tipado tipagem тайпчек* типизаци* 型チェック 型検査",
    ),
    (Names(Gate::Typecheck), "タイプチェック 类型检查 類型檢查 型別檢查 类型校验 타입체크"),
    (
        Hints(Gate::Typecheck),
        "type types typing ts tipos tipi typen typów типов типы типів 型 类型 類型 타입",
    ),
    (
        Names(Gate::Test),
        "test tests testsuite test-suite unittest* unit-test* specs pytest jest vitest rspec phpunit",
    ),
    (
        Names(Gate::Test),
        "prueba pruebas teste testes testy testów testen tester testerna testler* testit тест тесты",
    ),
    (
        Names(Gate::Test),
        "тестов тести юнит-тест* テスト 测试 測試 테스트 اختبارات الاختبارات परीक्षण टेस्ट ทดสอบ thử pengujian tes",
    ),
    (
        Names(Gate::Lint),
        "lint lints linter* linting eslint clippy ruff flake8 pylint rubocop biome oxlint stylelint",
    ),
    (
        Names(Gate::Lint),
        "swiftlint golangci-lint ktlint phpcs shellcheck линт* リント リンター 린트 代码检查 静态检查",
    ),
    (
        Names(Gate::Build),
        "build builds compilation compilación compilação compilazione сборка сборки збірка ビルド",
    ),
    (Names(Gate::Build), "compiler コンパイル 构建 構建 建置 编译 編譯 빌드 컴파일 derleme kompilacja"),
    (Compiles, "compiles compile compila compilan kompiliert baut собирается компилируется"),
    (Names(Gate::Format), "prettier rustfmt gofmt fmt formatter formatted format-check"),
    (
        Hints(Gate::Format),
        "format formatting formato formatage formatierung форматирование フォーマット 格式 格式化 포맷",
    ),
    (
        Pass,
        "pass passes passed passing succeed succeeds succeeded successful successfully cleanly error-free",
    ),
    (
        Pass,
        "pasa pasan pase pasen pasar pasando exitos* éxito passa passam passar passando passem sucesso passano",
    ),
    (
        Pass,
        "successo passe passent réussi* succès besteht bestehen bestanden erfolgreich fehlerfrei durch slaagt",
    ),
    (Pass, "slagen passerar przechodz* prochází projde geçer geçiyor geçmeli başarılı* lulus lolos berhasil"),
    (
        Pass,
        "проход* пройд* прошл* прошёл успешн* успішн* 通る 通り 通っ 通過 通す パスする パスし パス 成功 合格 正常終了",
    ),
    (Pass, "hatasız foutloos igenom 通过 无误 통과 성공 ينجح تنجح بنجاح पास सफल ผ่าน công đạt qua"),
    (
        Fine,
        "green clean ok okay works work completes complete finishes success correctly verde verdes vert verts",
    ),
    (
        Fine,
        "grün werkt funciona fonctionne funktioniert correctamente corretamente зелён* зелен* работает グリーン 完了 正常 완료 정상",
    ),
    (
        Fail,
        "fail fails failing red non-zero nonzero rejects crashes breaks break broken hangs aborts falla fallan fallar",
    ),
    (
        Fail,
        "falha falham falhar fallisce falliscono échou* fehl fehlschl* scheitert faalt пада* упад* провал*",
    ),
    (Fail, "失敗 通らな 通りません 失败 실패 gagal başarısız"),
    (
        Fault,
        "error errors warning warnings failure failures failed issue issues violation violations problems",
    ),
    (
        Fault,
        "regression regressions errores erro erros advertencias avisos fallos falhas erreur* avertissement*",
    ),
    (
        Fault,
        "fehler fehlern warnungen errori fouten błęd* hata ошиб* предупрежден* помил* エラー 警告 错误 錯誤 报错",
    ),
    (Fault, "에러 오류 경고 lỗi offenses offences findings diagnostics"),
    (
        Not,
        "no not never without cannot can't doesn't don't won't shouldn't isn't sin sem não sans pas aucun aucune",
    ),
    (
        Not,
        "ohne nicht kein keine senza non zonder geen niet bez nie без не нет なし なく ない ません 無し 无 無 没有 沒有",
    ),
    (Not, "不 未 없 않 안됨 không tanpa tidak yok لا بدون नहीं ไม่"),
    (Zero, "0 zero cero zéro ゼロ 零"),
    (Exit, "exit exits exited returns return 終了コード 退出码 返回 종료"),
    (
        Run,
        "run runs running ran execute executes executing rerun re-run ejecut* execut* exécut* lancer läuft laufen",
    ),
    (Run, "ausführen eseguire rodar roda запус* выполн* 実行 运行 执行 執行 실행 chạy"),
    (
        Verify,
        "verify verified verifies verification confirm* ensure validate validated check checks checked checking",
    ),
    (
        Verify,
        "tested inspect verific* verifiq* vérifi* comprob* comprueb* probar testar validar prüfen geprüft",
    ),
    (
        Verify,
        "überprüf* verifizier* controleer sprawd* провер* перевір* убеди* 確認 検証 チェック 验证 驗證 确认 检查 檢查",
    ),
    (Verify, "확인 검증 체크 검사 kiểm doğrula* verifikasi"),
    (
        Browser,
        "browser browsers dev-browser agent-browser chrome devtools playwright navegador navigateur przeglądar* tarayıcı*",
    ),
    (Browser, "браузер* ブラウザ ブラウザー 浏览器 瀏覽器 브라우저 duyệt"),
    (With, "with via using under con com avec mit met через"),
    (In, "in from inside within en em dans im na w в"),
    (And, "and or & + y e et und и と および 及び 和 与 且 并 및"),
    (
        If,
        "if when whenever unless until otherwise cuando quando lorsque quand wenn falls если когда 場合 如果 경우",
    ),
    (
        ByHand,
        "manual manually manualmente manuell* manuel* visual visually visualmente вручную 手動 手动 目視 수동",
    ),
    (Fine, "termina* termine* finaliza* conclui abgeschlossen заверша* завершен* отрабатыва* 完成"),
    (Handed, "through along args arguments flag flags options parameters validation"),
    (
        Filler,
        "a an the all every each both any still also must should will shall be is are do does to that it of",
    ),
    (
        Filler,
        "continue continues remain remains stay stays keep keeps existing pre-existing full whole entire",
    ),
    (
        Filler,
        "unit suite suites cases assertions project code codebase app application workspace command status",
    ),
    (
        Filler,
        "locally again now longer has have there reports produces shows gives sure make skill tool mcp please",
    ),
    (Filler, "expected as 100% el la los las lo todos todas todo debe deben de del"),
    (
        Filler,
        "que se o os deve devem le les l d tous toutes doit doivent des du ne der die das alle muss müssen",
    ),
    (
        Filler,
        "ist sind wird werden il i gli tutti deve wszystkie tüm semua harus tất cả các thành trình trên tra",
    ),
    (
        Filler,
        "unitarias unitarios unitários unitaires existentes proyecto projeto projet все всё усі должен должны",
    ),
    (
        Filler,
        "должна команда comando commande befehl コマンド проект код が は を で に の も こと する した して します れる ます です すべて 全て 全 既存 件 る できる",
    ),
    (
        Filler,
        "出 ユニット 単体 所有 全部 均 都 必须 应 能 在 中 的 了 后 单元 單元 现有 命令 使用 项目 이 가 은 는 을 를 에서",
    ),
    (Filler, "로 으로 모든 모두 기존 단위 한다 해야 합니다 함 됨 된다 음 다"),
];

const LONGEST_ENDING: usize = 5;
const SHORTEST_STEM: usize = 4;

struct Index {
    words: HashMap<&'static str, Meaning>,
    stems: HashMap<&'static str, Meaning>,
}

static INDEX: LazyLock<Index> = LazyLock::new(|| {
    let mut index = Index { words: HashMap::with_capacity(1024), stems: HashMap::new() };
    for &(meaning, words) in WORDS {
        for word in words.split(' ') {
            match word.strip_suffix('*') {
                Some(stem) => index.stems.insert(stem, meaning),
                None => index.words.insert(word, meaning),
            };
        }
    }
    index
});

/// Whether this is one of the faults that a tool reports without failing.
pub fn is_warning(word: &str) -> bool {
    const STEMS: &[&str] = &["warn", "advertencia", "aviso", "avertissement", "предупрежден", "警告", "경고"];
    STEMS.iter().any(|stem| word.to_lowercase().starts_with(stem))
}

/// The meaning of exactly this lower-case entry.
pub fn exact(word: &str) -> Option<Meaning> {
    INDEX.words.get(word).copied()
}

/// The meaning of a lower-case word, in any of its inflections.
pub fn meaning(word: &str) -> Meaning {
    let cuts = word.char_indices().rev().map(|(at, c)| at + c.len_utf8()).take(LONGEST_ENDING + 1);
    let mut stems = cuts.take_while(|&end| end >= SHORTEST_STEM).map(|end| &word[..end]);
    exact(word).or_else(|| stems.find_map(|stem| INDEX.stems.get(stem).copied())).unwrap_or(Other)
}
