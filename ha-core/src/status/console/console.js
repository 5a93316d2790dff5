// Refreshes the page periodically, and sends commands. The server renders and escapes all HTML.

const REFRESH_INTERVAL_MS = 2000;
const REFRESH_TIMEOUT_MS = 4000;

/**
 * Returns the first match of `selector` under `root`, and throws unless it is a `type`.
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} root
 * @returns {T}
 */
function getElement(selector, type, root = document) {
  const element = root.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`no ${type.name} matches ${selector}`);
}

/**
 * Replaces only the nodes of `currentNode` that differ from `updatedNode`, which preserves
 * the focus, the text selection and a click in progress.
 * @param {ChildNode} currentNode
 * @param {ChildNode} updatedNode
 */
function patchNode(currentNode, updatedNode) {
  const updatedChildren = [...updatedNode.childNodes];
  const isShallowEqual = currentNode.cloneNode().isEqualNode(updatedNode.cloneNode());
  if (isShallowEqual && currentNode.childNodes.length === updatedChildren.length) {
    [...currentNode.childNodes].forEach((child, index) => patchNode(child, updatedChildren[index]));
  } else {
    currentNode.replaceWith(updatedNode);
  }
}

let lastResponseTime = new Date();

async function refreshPage() {
  const staleWarning = getElement("#stale-warning", HTMLElement);
  try {
    const signal = AbortSignal.timeout(REFRESH_TIMEOUT_MS);
    const response = await fetch("console-refresh", { signal });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    // Throws for a proxy's error page, which has no such element.
    const updatedMain = getElement("main[data-title]", HTMLElement, page);
    const currentMain = getElement("main", HTMLElement);
    document.title = currentMain.dataset.title = updatedMain.dataset.title ?? "";
    patchNode(currentMain, updatedMain);
    staleWarning.hidden = true;
    lastResponseTime = new Date();
  } catch {
    if (!staleWarning.hidden) return;
    document.title = "? No response";
    staleWarning.textContent =
      `This instance has not responded since ${lastResponseTime.toLocaleString()}. ` +
      "The data below is stale: open the console of another member.";
    staleWarning.hidden = false;
  }
}

/**
 * @param {string} url
 * @param {string} token
 * @returns {Promise<{succeeded: boolean, message: string}>}
 */
async function sendCommand(url, token) {
  // A header value is a byte string, and the server compares it with the token's UTF-8 bytes.
  const tokenBytes = String.fromCharCode(...new TextEncoder().encode(token));
  try {
    const headers = { Authorization: `Bearer ${tokenBytes}` };
    const response = await fetch(url, { method: "POST", headers });
    return { succeeded: response.ok, message: await response.text() };
  } catch {
    const message = "No response. The command may have been executed: check hactl status.";
    return { succeeded: false, message };
  }
}

/** @param {HTMLDialogElement} dialog */
function addCommandListeners(dialog) {
  const confirmButton = getElement("#confirm", HTMLButtonElement);
  const resultOutput = getElement("#result", HTMLOutputElement);
  let commandUrl = "";

  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof HTMLElement) || !target.dataset.command) return;
    // While a command is pending, the dialog keeps showing that command.
    if (!dialog.ariaBusy) {
      const { command, to, prompt = "" } = target.dataset;
      commandUrl = to ? `${command}?${new URLSearchParams({ to })}` : command;
      getElement("#prompt", HTMLElement).textContent = prompt;
      resultOutput.value = "";
      confirmButton.disabled = false;
    }
    dialog.showModal();
  });
  getElement("#close", HTMLElement).addEventListener("click", () => dialog.close());
  dialog.addEventListener("submit", async (event) => {
    event.preventDefault();
    dialog.ariaBusy = "true";
    confirmButton.disabled = true;
    resultOutput.className = "";
    resultOutput.value = "Waiting for the result…";
    const token = getElement("#token", HTMLInputElement).value;
    const { succeeded, message } = await sendCommand(commandUrl, token);
    dialog.ariaBusy = null;
    confirmButton.disabled = succeeded;
    resultOutput.className = succeeded ? "ok" : "critical";
    resultOutput.value = message;
    await refreshPage();
  });
}

const dialog = document.querySelector("dialog");
if (dialog) addCommandListeners(dialog);

// Browsers throttle the timers of a hidden tab, so refresh as soon as it becomes visible.
document.addEventListener("visibilitychange", () => {
  if (!document.hidden) refreshPage();
});
for (;;) {
  await new Promise((resolve) => setTimeout(resolve, REFRESH_INTERVAL_MS));
  await refreshPage();
}
