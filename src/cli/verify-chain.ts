#!/usr/bin/env node
import { keepHeapSmall } from '../node/tuning.js'
import { run } from './terminal.js'
import { createVerifyProgram } from './verify-program.js'

keepHeapSmall()
await run(createVerifyProgram(), 2)
