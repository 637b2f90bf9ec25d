#!/usr/bin/env node
// Starts the native program from this platform's package, and ends as it does.
const { spawn } = require("node:child_process");
const { existsSync, readFileSync } = require("node:fs");
const { signals } = require("node:os").constants;

/**
 * @param {string} message
 * @returns {never}
 */
function fail(message) {
  console.error(`ralph-flow: ${message}`);
  process.exit(2);
}

/** @returns {string} */
function findProgram() {
  const name = `ralph-flow-${process.platform}-${process.arch}`;
  try {
    return require.resolve(`${name}/ralph-flow`);
  } catch {
    return fail(
      `the package ${name} is not installed; install again without --omit=optional. ` +
        "There are packages for macOS, and for Linux with glibc, on x64 and arm64. Elsewhere, build it with cargo.",
    );
  }
}

// The program watches the fourth stream, and ends the run when a signal is written there or when it closes.
const program = spawn(findProgram(), process.argv.slice(2), {
  stdio: ["inherit", "inherit", "inherit", "pipe"],
  env: { ...process.env, RALPH_FLOW_LAUNCHED: "1" },
});
const socket = /** @type {import("node:net").Socket} */ (program.stdio[3]);
// A program that has just exited needs no signal.
socket.on("error", () => {});
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"])) {
  process.on(signal, () => socket.write(Buffer.of(signals[signal])));
}

/**
 * The ids of our parent and, if that is a shell, of its parent. On macOS no shell stays between npm and us.
 * @returns {string}
 */
function ancestors() {
  const stat = existsSync(`/proc/${process.ppid}`) ? readFileSync(`/proc/${process.ppid}/stat`, "utf8") : "";
  return `${process.ppid} ${stat.match(/sh\) \S (\d+)/)?.[1]}`;
}

// npx and `npm run` start us through a shell, and neither passes its death on.
if (process.env.npm_lifecycle_script?.includes("ralph-flow")) {
  const first = ancestors();
  setInterval(() => ancestors() === first || socket.end(), 200);
}

program.on("error", (error) => fail(`cannot start ${program.spawnfile} (${error.message}); install it again`));
program.on("exit", (code, signal) => process.exit(signal ? 128 + signals[signal] : code));
