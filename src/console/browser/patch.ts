/**
 * Updates the children of `live` to match those of `fresh`, changing only what differs. Focus, a selection and a mouse
 * press therefore survive a refresh. Children are paired by `data-key`, and otherwise by their order.
 *
 * This function is sent to the browser as source text, so it can use nothing outside itself.
 */
export function patch(live: Element, fresh: Element): void {
  const selection = getSelection()
  const isInUse = (node: Node): boolean =>
    node.contains(document.activeElement) ||
    (selection !== null && !selection.isCollapsed && selection.containsNode(node, true))

  function keyed(parent: Element): Map<string, ChildNode> {
    const seen = new Map<string, number>()
    return new Map(
      [...parent.childNodes].map((node) => {
        const kind = `${node.nodeName} ${(node instanceof HTMLElement && node.dataset.key) || ''}`
        seen.set(kind, (seen.get(kind) ?? 0) + 1)
        return [`${seen.get(kind)} ${kind}`, node]
      }),
    )
  }

  function patchChildren(parent: Element, model: Element): void {
    const [present, wanted] = [keyed(parent), keyed(model)]
    for (const [key, node] of present) if (!wanted.has(key)) node.remove()
    let next = parent.firstChild
    for (const [key, node] of wanted) {
      const kept = present.get(key)
      // Moving a node would lose its focus, so the nodes before it are removed instead. Each is reinserted in its turn.
      while (kept && next && next !== kept && isInUse(kept)) {
        const passed = next
        next = passed.nextSibling
        passed.remove()
      }
      if (kept && kept === next) next = kept.nextSibling
      else parent.insertBefore(kept ?? node, next)
      if (kept) patchNode(kept, node)
    }
  }

  function patchNode(node: Node, model: Node): void {
    if (node.isEqualNode(model)) return
    if (!(node instanceof Element && model instanceof Element)) {
      node.nodeValue = model.nodeValue
      return
    }
    // A fast-changing list is not updated while someone is using it. The attribute lets the style show the pause.
    if (node.hasAttribute('data-pauses') && (isInUse(node) || node.querySelector('a:hover'))) {
      node.setAttribute('data-pauses', 'now')
      return
    }
    for (const name of node.getAttributeNames()) if (!model.hasAttribute(name)) node.removeAttribute(name)
    for (const { name, value } of model.attributes)
      if (node.getAttribute(name) !== value) node.setAttribute(name, value)
    patchChildren(node, model)
  }

  patchChildren(live, fresh)
}
