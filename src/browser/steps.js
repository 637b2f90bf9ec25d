// What the steps do inside the page. `this` is the element that a step names, or the document.
// Each action gives null once it is done, or else what it is waiting for. The answers "typing" and "clicking" ask
// the caller to use the keyboard or the mouse instead.
function act(action, text) {
  const element = this.nodeType === Node.TEXT_NODE ? this.parentElement : this;
  const squeezed = (words) => words.replace(/\s+/g, " ").trim();
  const announce = () => {
    for (const kind of ["input", "change"]) element.dispatchEvent(new Event(kind, { bubbles: true }));
  };

  // Unlike `innerText`, this enters shadow trees and frames, and is not changed by `text-transform`.
  function written(node) {
    if (node.nodeType === Node.TEXT_NODE) return node.data;
    if (node.nodeType !== Node.ELEMENT_NODE || node.localName === "textarea") return "";
    const { display, visibility } = getComputedStyle(node);
    if (display !== "contents" && !node.checkVisibility()) return "";
    if (node.contentDocument?.body) return written(node.contentDocument.body);
    const slotted = node.assignedNodes?.() ?? [];
    const children = slotted.length > 0 ? slotted : [...(node.shadowRoot ?? node).childNodes];
    const isClosed = node.localName === "details" && !node.open;
    const shown = children.filter((child) => child.nodeType !== Node.TEXT_NODE || (visibility === "visible" && !isClosed));
    const gap = display === "inline" && node.localName !== "br" ? "" : " ";
    return gap + shown.map(written).join("") + gap;
  }

  switch (action) {
    case "find": {
      const texts = document.body ? [document.body.innerText, written(document.body)] : [];
      return texts.some((shown) => squeezed(shown).includes(squeezed(text))) ? null : "the page does not show it";
    }
    case "reach": {
      element.scrollIntoView({ block: "center", inline: "center", behavior: "instant" });
      const box = element.getClientRects()[0];
      const root = element.getRootNode();
      const top = box && root.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2);
      const isHit = top && (element.contains(top) || top.closest("label")?.control === element || top.contains(element));
      return isHit ? null : top ? `a <${top.localName}> covers it` : "it is not on the screen";
    }
    case "clear":
      if (element.readOnly) return "it is read-only";
      element.focus();
      if (element.select) element.select();
      else getSelection()?.selectAllChildren(element);
      return null;
    case "set":
      // These fields take no typing. React sees a value only if the prototype's setter is used.
      if (!/^(date|time|datetime-local|month|week|color|range)$/.test(element.type)) return "typing";
      Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, "value")?.set?.call(element, text);
      announce();
      return element.value === text ? null : "it does not take that value";
    case "choose": {
      if (element.localName !== "select") return "clicking";
      const options = [...element.options].filter((option) => !option.disabled);
      const option = options.find((it) => squeezed(it.label) === squeezed(text)) ?? options.find((it) => it.value === text);
      if (!option) return "it has no such option";
      option.selected = true;
      announce();
      return null;
    }
  }
}
