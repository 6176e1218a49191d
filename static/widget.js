// <agora-widget>: a button, and the chat in a frame. It shares no style or script with its host.
if (!customElements.get("agora-widget")) {
  customElements.define("agora-widget", class extends HTMLElement {
    connectedCallback() {
      if (this.shadowRoot) return;
      this.attachShadow({ mode: "open" }).append(this.querySelector("template").content.cloneNode(true));
      const panel = this.shadowRoot.querySelector("details");
      const button = panel.querySelector("summary");
      const frame = panel.querySelector("iframe");
      // The host's next page shows the same chat, unless somebody else has signed in.
      const key = `agora-widget:${this.dataset.owner}`;
      const kept = JSON.parse(sessionStorage.getItem(key)) ?? {};
      const keep = (changes) => sessionStorage.setItem(key, JSON.stringify(Object.assign(kept, changes)));

      panel.addEventListener("toggle", () => {
        keep({ open: panel.open });
        if (!panel.open || frame.src) return;
        const url = new URL(frame.dataset.src, location.href);
        if (kept.thread) url.searchParams.set("resume", kept.thread);
        frame.src = url;
      });
      button.addEventListener("click", () => {
        const focus = () => frame.contentDocument?.getElementById("message")?.focus();
        if (frame.src) setTimeout(focus);
        else frame.addEventListener("load", focus, { once: true });
      });
      this.addEventListener("agora:thread", (event) => keep({ thread: event.detail }));
      this.addEventListener("agora:close", () => {
        panel.open = false;
        button.focus();
      });
      // On a phone the open panel would cover each new page.
      panel.open = Boolean(kept.open) && matchMedia("(min-width: 48rem)").matches;
    }
  });
}
