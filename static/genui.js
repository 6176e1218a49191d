// <agora-frame> holds a page that the model wrote, in a sandboxed frame with no origin.
if (!customElements.get("agora-frame")) {
  customElements.define("agora-frame", class extends HTMLElement {
    #frame = document.createElement("iframe");
    #props;

    connectedCallback() {
      this.#props = JSON.parse(this.dataset.props);
      this.#frame.sandbox = "allow-scripts";
      this.#frame.referrerPolicy = "no-referrer";
      this.#frame.title = this.#props.title;
      this.#frame.height = this.#props.height;
      this.#frame.src = this.dataset.src;
      addEventListener("message", this);
      this.replaceChildren(this.#frame);
    }

    disconnectedCallback() {
      removeEventListener("message", this);
    }

    handleEvent({ source, data }) {
      if (source !== this.#frame.contentWindow) return;
      if (data?.ready) source.postMessage(this.#props, "*");
      if (Number.isFinite(data?.height)) {
        this.#frame.height = Math.min(Math.max(data.height, this.#props.height), 2000);
      }
      // Only a suggestion: were it sent, the model could answer "yes" to its own approval card.
      if (typeof data?.suggest === "string") {
        const detail = { text: data.suggest.slice(0, 8192) };
        this.dispatchEvent(new CustomEvent("agora:suggest", { detail, bubbles: true, composed: true }));
      }
    }
  });
}
