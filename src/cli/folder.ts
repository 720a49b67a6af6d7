import type { Command } from 'commander'
import { Folder } from '../node/folder.js'

/** The gateway's folder, as `--dir` names it. */
export function folderOf(command: Command): Folder {
  return new Folder(command.optsWithGlobals<{ dir: string }>().dir)
}
