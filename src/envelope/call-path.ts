/** Whether a path, appended to a URL, stays below that URL on every server. It must be empty or begin with a slash. */
export function staysBelow(path: string): boolean {
  return /^(\/[!-~]*)?$/.test(path) && !/[?#\\]/.test(path) && !hasTraversal(path)
}

/**
 * Servers differ in how often they decode a path, what they treat as a separator, and what they trim from a segment.
 */
function hasTraversal(path: string): boolean {
  const decoded = path.replace(/%(?:25)*([0-9a-f]{2})/gi, (_, hex: string) =>
    String.fromCharCode(Number.parseInt(hex, 16)),
  )
  return (
    /%(u00)?(2e|2f|5c)|[\xc0\xc1][\x80-\xbf]/i.test(decoded) ||
    decoded.split(/[/\\]/).some((segment) => /^\s*\.\.?[\s.]*([;?#\0]|$)/.test(segment))
  )
}
