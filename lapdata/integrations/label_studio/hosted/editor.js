// Added to the editor's page by doorway.py.
(() => {
  const find = (selector) => document.querySelector(selector);
  const SUBMIT = '[name="submit"], [aria-label*="ubmit"]';

  // Label Studio would submit a frame whose picture has not loaded.
  const unseen = () => find(".lapdata") && !find('.lapdata img[alt="image"]')?.naturalWidth;
  const stop = (event) => (event.preventDefault(), event.stopImmediatePropagation());
  addEventListener("click", (event) => event.target.closest?.(SUBMIT) && unseen() && stop(event), true);

  addEventListener("keydown", (event) => {
    const typing = event.target.matches?.(".lapdata textarea");
    if (event.key === "Enter" && unseen()) {
      stop(event);
    } else if (event.key === "Enter" && typing && !event.shiftKey && !event.isComposing) {
      // Its own keys do not work inside a text box.
      stop(event);
      showHint();
      event.target.blur();
      if (event.target.name === "comment") find(SUBMIT)?.click();
    }
  }, true);

  // While an outline is open, be it one stray point, Label Studio greys Submit and says nothing.
  const BAR = ".lsf-bottombar .lsf-controls";
  const annotation = () => window.Htx?.annotationStore?.selected;
  const isOpen = () => annotation()?.hasIncompletePolygons;
  const hint = document.createElement("div");
  hint.textContent = "An outline is still open. Click its first point to close it, " +
    "or press Backspace to delete it.";
  hint.style.cssText = "margin: 6px 0; padding: 3px 6px; font-size: 15px; color: #1b1b1b;" +
    "background: #ffd6d6";
  const showHint = () => isOpen() && find(".lapdata .side .remarks")?.after(hint);
  addEventListener("pointerdown", (event) => event.target.closest?.(BAR) && showHint(), true);
  addEventListener("keydown", (event) => {
    if (event.key === "Enter") showHint();
    if (event.key !== "Backspace" || !hint.isConnected || event.target.matches?.("textarea")) return;
    stop(event);
    const tool = annotation().names.get("image").getToolsManager().findSelectedTool();
    if (isOpen()) tool.cleanupUncloseableShape?.();
  }, true);
  setInterval(() => isOpen() || hint.remove(), 200);

  // After Reject, what is typed is the reason and not a row of hotkeys.
  let rejecting = false;
  new MutationObserver(() => {
    const reason = find('.lapdata textarea[name="comment"]');
    const shown = Boolean(reason && find('.lapdata input[name="Reject"]:checked'));
    if (shown && !rejecting) reason.focus();
    rejecting = shown;

    // On a laptop the picture needs the room of the side panels. One click brings them back.
    const fold = find('[data-tooltip="Collapse Group"]');
    if (fold && innerWidth < 1600 && !localStorage.lapdataFolded) {
      localStorage.lapdataFolded = true;
      fold.click();
    }
  }).observe(document.documentElement, { subtree: true, childList: true, attributeFilter: ["class"] });

  // A stream that has run empty never asks for more.
  setInterval(async () => {
    if (!find(".lsf-sub__result")) return;
    const reply = await fetch("/queue", { redirect: "manual" });
    if (reply.type === "opaqueredirect") location.assign("/queue");
  }, 3000);
})();
