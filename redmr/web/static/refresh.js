// Fetches the page again and swaps its content, unless the reader is selecting text.
async function refresh() {
  const main = document.querySelector("main");
  if (!("changing" in main.dataset)) return;
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.pathname);
      if (!response.ok) throw new Error(response.statusText);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      main.replaceWith(page.querySelector("main"));
      document.body.classList.remove("offline");
    } catch {
      document.body.classList.add("offline");
    }
  }
  setTimeout(refresh, 1000);
}

history.replaceState(null, "", location.pathname); // the token is in a cookie now
setTimeout(refresh, 1000);
