import type { Command } from 'commander'
import { Folder } from '../node/folder.js'
import { shellWord } from './terminal.js'

/** The gateway's folder, as `--dir` names it. */
export function folderOf(command: Command): Folder {
  return new Folder(command.optsWithGlobals<{ dir: string }>().dir)
}

/** The start of a command line for this folder, for use in hints. */
export function commandFor({ dir }: Folder): string {
  return dir === '.' ? 'stampgate' : `stampgate --dir ${shellWord(dir)}`
}
