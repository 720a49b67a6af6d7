// The kinds of value that settings in several files take.

import * as z from 'zod'
import { unsafeUrl } from '../client/http.js'

export const text = z.string().trim().min(1)
export const url = z
  .string()
  .trim()
  .refine((value) => !unsafeUrl(value), { error: ({ input }) => unsafeUrl(String(input)) })
