// The library on Node, which adds files, the audit, and the WebSocket that version 20 lacks.
export type { AuditAnswer } from '../audit/answers.js'
export type { Finding } from '../audit/finding.js'
export type { Row as AuditRow } from '../audit/rows.js'
export * from '../index.js'
export { type Audit, type AuditOptions, audit } from './audit.js'
export { loadCards } from './cards.js'
export { Client } from './client.js'
