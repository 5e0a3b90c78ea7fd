// Describes elements, and brings the document in line with a description. A string only ever becomes a text node or
// the value of an attribute, so no name or log can turn into markup.

const SVG_TAGS = new Set(["svg", "path", "line"]);
const NOT_ATTRIBUTES = new Set(["key", "paint", "value", "checked"]);

/** @type {WeakMap<Node, VirtualElement>} */
const drawn = new WeakMap();

/**
 * Beside attributes, `props` can have: `key`, which keeps an element across reorderings; handlers such as `onclick`;
 * `style` as an object; `value` and `checked`; and `paint`, which is given the element and looks after its content.
 * @param {string} tag With any classes, as in `div.card.wide`.
 * @param {Record<string, unknown> | null} [props]
 * @param {...Content} children
 * @returns {VirtualElement}
 */
export function h(tag, props, ...children) {
  const [name, ...classes] = tag.split(".");
  const all = [...classes, props?.class].filter(Boolean).join(" ");
  return { tag: name, props: { ...props, class: all || null }, children: flatten(children) };
}

/**
 * @param {Content} content
 * @returns {(VirtualElement | string)[]}
 */
function flatten(content) {
  if (Array.isArray(content)) return content.flatMap(flatten);
  if (content === null || content === undefined || typeof content === "boolean" || content === "") return [];
  return [typeof content === "number" ? String(content) : content];
}

/**
 * Changes only what differs, so that focus, selections and open menus outlast a refresh.
 * @param {Element} parent
 * @param {Content} content
 */
export function render(parent, content) {
  const spares = Map.groupBy(parent.childNodes, (node) => identity(drawn.get(node) ?? ""));
  const items = flatten(content);
  const nodes = items.map((item) => spares.get(identity(item))?.shift() ?? create(item));
  for (const unused of [...spares.values()].flat()) unused.remove();
  let cursor = parent.firstChild;
  for (const [index, node] of nodes.entries()) {
    // Moving the focused one would blur it, so the others move around it.
    if (node === cursor || node.contains(document.activeElement)) cursor = node.nextSibling;
    else parent.insertBefore(node, cursor);
    update(node, items[index]);
  }
}

/** @param {VirtualElement | string} item */
function identity(item) {
  return typeof item === "string" ? "" : `${item.tag} ${item.props.key ?? ""}`;
}

/** @param {VirtualElement | string} item */
function create(item) {
  if (typeof item === "string") return document.createTextNode("");
  if (SVG_TAGS.has(item.tag)) return document.createElementNS("http://www.w3.org/2000/svg", item.tag);
  return document.createElement(item.tag);
}

/**
 * @param {ChildNode} node
 * @param {VirtualElement | string} item
 */
function update(node, item) {
  if (typeof item === "string") {
    if (node.nodeValue !== item) node.nodeValue = item;
    return;
  }
  const element = /** @type {HTMLElement} */ (node);
  const { props } = item;
  const { paint, value, checked } = props;
  const old = drawn.get(node)?.props ?? {};
  drawn.set(node, item);
  for (const name of Object.keys({ ...old, ...props })) {
    if (props[name] !== old[name] && !NOT_ATTRIBUTES.has(name)) set(element, name, props[name]);
  }
  if (typeof paint === "function") paint(element);
  else render(element, item.children);
  if (checked !== undefined) Object.assign(element, { checked });
  const isBeingEdited = element === document.activeElement && "value" in element && element.value !== old.value;
  if (value !== undefined && !isBeingEdited) Object.assign(element, { value });
}

/**
 * @param {HTMLElement} element
 * @param {string} name
 * @param {unknown} value
 */
function set(element, name, value) {
  if (name.startsWith("on")) {
    Object.assign(element, { [name]: value ?? null });
  } else if (name === "style") {
    element.style.cssText = "";
    for (const [property, text] of Object.entries(value ?? {})) element.style.setProperty(property, text);
  } else if (value === null || value === undefined || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : String(value));
  }
}
