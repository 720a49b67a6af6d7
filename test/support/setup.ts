// Runs before each test file. Tests on Node with SQLite start on virtual time.
import { beforeEach, inject, onTestFinished } from 'vitest'
import { startVirtualTime } from './time.js'

// This is the first handler of `onTestFinished`, so it runs last, when the test's gateways have stopped.
if (inject('store') === 'node') beforeEach(() => onTestFinished(startVirtualTime()))
