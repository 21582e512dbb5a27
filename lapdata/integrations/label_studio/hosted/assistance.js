// Click to segment. Added to the editor's page by assistance.py.
// A click never becomes a region, so none can be left behind as a key point.
(() => {
  const HINTS = {
    on: "Choose a class and click the structure. Then W tries another size, " +
      "Shift+click adds and right-click takes away.",
    off: "You are drawing by hand.",
  };
  const panel = document.createElement("div");
  panel.className = "assist";
  panel.style.cssText = "margin: 6px 0; padding: 4px 6px; font-size: 14px; line-height: 1.35;" +
    "color: #1b1b1b; background: #e3f0ff";
  panel.innerHTML = '<label><input type="checkbox"> <b>Click to segment</b> (M)</label>' +
    '<div role="status"></div>';
  const [toggle, status] = panel.querySelectorAll("input, [role=status]");

  let key; // Of the task on the screen.
  let last; // The latest outline: its clicks, size, class and regions, and how those came.
  let work = Promise.resolve();
  let pressed;

  const annotation = () => window.Htx?.annotationStore?.selected;
  const image = () => annotation()?.names.get("image");
  const currentKey = () => window.Htx?.task?.dataObj?.key;
  const stop = (event) => (event.preventDefault(), event.stopImmediatePropagation());
  const say = (text) => (status.textContent = text ?? HINTS[toggle.checked ? "on" : "off"]);

  async function ask(asked, clicks, size) {
    const body = JSON.stringify({ key: asked, clicks, size });
    const reply = await fetch("/api/lapdata/assist/", { method: "POST", body });
    const answer = await reply.json();
    if (!reply.ok) throw new Error(answer.detail);
    return answer.outlines;
  }

  // With no clicks, it asks whether this frame may be assisted, and has it prepared first.
  async function begin(asked) {
    [key, last, toggle.checked, toggle.disabled] = [asked, null, false, true];
    say("");
    const refusal = await ask(asked, []).then(() => null, (error) => error.message);
    if (key !== asked) return;
    [toggle.disabled, toggle.checked] = [Boolean(refusal), !refusal && !localStorage.lapdataByHand];
    say(refusal);
  }

  toggle.onchange = () => {
    localStorage.lapdataByHand = toggle.checked ? "" : "yes";
    toggle.blur();
    say();
  };

  const regionsOf = (ids) => annotation().regions.filter((region) => ids.includes(region.cleanId));
  const stateOf = (ids) =>
    JSON.stringify(regionsOf(ids).map((one) => [one.labels, one.points.map(({ x, y }) => [x, y])]));
  // Replacing an outline that has been edited would lose that work.
  const untouched = (drawn) => drawn && stateOf(drawn.ids) === drawn.state;

  // With a class it begins an outline. Otherwise it corrects the last, or with no click resizes it.
  async function outline(asked, click, label) {
    const earlier = label ? null : last;
    const stale = () => asked !== currentKey() || (!label && !untouched(earlier));
    if (stale()) return;
    const clicks = click ? [...(earlier?.clicks ?? []), click] : earlier.clicks;
    const size = earlier ? earlier.size + (click ? 0 : 1) : 0;
    say("Outlining…");
    const outlines = await ask(asked, clicks, size);
    if (asked !== currentKey()) return;
    if (stale() || annotation().isDrawing) return say();
    if (!outlines.length && !click) earlier.size = size;
    if (!outlines.length) return say("Nothing was found. Try again.");
    const [shown, labels] = [annotation(), label ? [label] : earlier.labels];
    const results = outlines.flatMap((points, index) => {
      const [common, value] = [{ id: `part${index}`, to_name: "image" }, { points, closed: true }];
      return [
        { ...common, from_name: "poly", type: "polygon", value },
        { ...common, from_name: "labels", type: "labels", value: { ...value, labels } },
      ];
    });
    shown.history.freeze("assist"); // One step to undo.
    if (earlier) {
      shown.unselectAll();
      for (const region of regionsOf(earlier.ids)) region.deleteRegion();
    }
    const before = new Set(shown.regions);
    shown.appendResults(results);
    shown.history.unfreeze("assist");
    const ids = shown.regions.filter((region) => !before.has(region)).map((region) => region.cleanId);
    last = { clicks, size, labels, ids, state: stateOf(ids) };
    say();
  }

  function request(event, inside, label) {
    const box = image().stageRef.content.getBoundingClientRect();
    const [x, y] = image().fixZoomedCoords([event.clientX - box.left, event.clientY - box.top]);
    const place = [image().canvasToInternalX(x), image().canvasToInternalY(y)];
    if (place.some((percent) => percent < 0 || percent > 100)) return;
    annotation().unselectAll(); // So the next click edits, as it does after drawing by hand.
    inTurn(key, [...place, inside], label);
  }

  function inTurn(asked, click, label) {
    work = work
      .then(() => outline(asked, click, label))
      .catch((error) => asked === key && say(error.message));
  }

  const onPicture = (event) =>
    toggle.checked && event.target.closest?.(".lapdata .konvajs-content") && !annotation().isDrawing &&
    image().getToolsManager().findSelectedTool()?.toolName === "PolygonTool";

  // The class of the polygon that this click would otherwise begin.
  const chosenClass = (event) =>
    event.button === 0 && !event.shiftKey && onPicture(event) && !annotation().selectionSize &&
    annotation().names.get("labels").selectedValues()[0];

  addEventListener("mousedown", (event) => {
    pressed = { x: event.clientX, y: event.clientY, label: chosenClass(event) };
    if (pressed.label) event.stopImmediatePropagation();
  }, true);
  addEventListener("mouseup", (event) => pressed?.label && stop(event), true);
  addEventListener("click", (event) => {
    if (!pressed || !onPicture(event)) return;
    const dragged = Math.hypot(event.clientX - pressed.x, event.clientY - pressed.y) > 4;
    if (pressed.label) {
      stop(event);
      request(event, true, pressed.label);
    } else if (event.shiftKey && !dragged && untouched(last)) {
      request(event, true);
    }
  }, true);
  addEventListener("contextmenu", (event) => {
    if (!onPicture(event) || !untouched(last)) return;
    stop(event);
    request(event, false);
  }, true);

  addEventListener("keydown", (event) => {
    const plain = !(event.ctrlKey || event.metaKey || event.altKey || event.repeat);
    const typing = event.target.matches?.("textarea, input:not([type=checkbox], [type=radio])");
    if (!plain || typing || !panel.isConnected || !["m", "w"].includes(event.key)) return;
    stop(event);
    if (event.key === "m") toggle.click();
    else if (toggle.checked) inTurn(key);
  }, true);

  setInterval(() => {
    if (!panel.isConnected) document.querySelector(".lapdata .side .remarks")?.after(panel);
    if (currentKey() && currentKey() !== key) begin(currentKey());
  }, 200);
})();
