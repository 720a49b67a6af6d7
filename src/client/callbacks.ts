/** Runs one of the user's callbacks without waiting for it. If it throws or rejects, `fail` gets that error. */
export function runCallback(callback: () => unknown, fail: (error: unknown) => void): void {
  try {
    Promise.resolve(callback()).catch(fail)
  } catch (error) {
    fail(error)
  }
}
