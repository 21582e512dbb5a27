// Keeps what is on the screen from being lost. Added to the editor's page by doorway.py.
(() => {
  const RETRY_MS = 2000;
  const PROXY_FAULTS = [502, 503, 504];
  const annotation = () => window.Htx?.annotationStore?.selected;

  // After one request that fails, the editor hangs until it is reloaded. So a request waits for the
  // server, and so does the person. A submit that arrives twice is refused for its `unique_id`.
  const notice = document.createElement("dialog");
  notice.className = "unreachable";
  notice.style.cssText = "margin: auto; padding: 24px; font-size: 18px";
  notice.textContent = "The server cannot be reached. Keep this tab open: " +
    "your work is saved as soon as it is back.";
  const send = window.fetch;
  let waiting = 0;

  window.fetch = async (address, options) => {
    if (!/\/api\/(?!lapdata\/)/.test(address)) return send(address, options);
    const attempt = () => send(address, options).then(
      (reply) => (PROXY_FAULTS.includes(reply.status) ? null : reply),
      (error) => (error instanceof TypeError ? null : Promise.reject(error)),
    );
    let reply = await attempt();
    if (reply) return reply;
    if (!waiting++) document.body.appendChild(notice).showModal();
    try {
      while (!reply) reply = await new Promise((go) => setTimeout(go, RETRY_MS)).then(attempt);
      return reply;
    } finally {
      if (!--waiting) notice.close();
    }
  };
  addEventListener("keydown", (event) => {
    if (waiting) (event.preventDefault(), event.stopImmediatePropagation());
  }, true);

  // A submit that is refused with a warning would end the drafts of that frame. The editor's only
  // way to change `submissionStarted` sets it to the time.
  new MutationObserver(() => {
    if (!annotation()?.submissionStarted || Htx.isSubmitting || Htx.isLoading) return;
    if (!document.querySelector(".ant-modal-confirm-warning")) return;
    const now = Date.now;
    Date.now = () => 0;
    annotation().submissionInProgress();
    Date.now = now;
  }).observe(document.documentElement, { subtree: true, childList: true });

  // A draft is saved only five seconds after a change.
  addEventListener("beforeunload", (event) => {
    annotation()?.saveDraftImmediately();
    if (waiting || annotation()?.isDraftSaving) event.preventDefault();
  });
})();
