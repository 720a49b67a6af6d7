/** Whether a path, added to a URL, stays below that URL on every server. It is empty, or begins with a slash. */
export function staysBelow(path: string): boolean {
  return /^(\/[!-~]*)?$/.test(path) && !/[?#\\]/.test(path) && !climbs(path)
}

/** Servers differ in how often they decode a path, in what parts its segments, and in what they trim from one. */
function climbs(path: string): boolean {
  const decoded = path.replace(/%(?:25)*([0-9a-f]{2})/gi, (_, hex: string) =>
    String.fromCharCode(Number.parseInt(hex, 16)),
  )
  return (
    /%(u00)?(2e|2f|5c)|[\xc0\xc1][\x80-\xbf]/i.test(decoded) ||
    decoded.split(/[/\\]/).some((segment) => /^\s*\.\.?[\s.]*([;?#\0]|$)/.test(segment))
  )
}
