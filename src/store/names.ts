import type { Sql } from '../base/sql.js'

/** The acknowledged position of each named subscription. */
export class Names {
  constructor(private readonly sql: Sql) {}

  position(peer: string, name: string): number | undefined {
    return this.sql.first<{ position: number }>('SELECT position FROM names WHERE peer = ? AND name = ?', peer, name)
      ?.position
  }

  count(peer: string): number {
    return this.sql.first<{ count: number }>('SELECT count(*) AS count FROM names WHERE peer = ?', peer)?.count ?? 0
  }

  save(peer: string, name: string, position: number): void {
    this.sql.run('INSERT OR REPLACE INTO names VALUES (?, ?, ?)', peer, name, position)
  }

  remove(peer: string, name: string): void {
    this.sql.run('DELETE FROM names WHERE peer = ? AND name = ?', peer, name)
  }
}
