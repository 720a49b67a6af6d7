#!/usr/bin/env node
import { createProgram } from './program.js'
import { run } from './terminal.js'

await run(createProgram(), 1)
