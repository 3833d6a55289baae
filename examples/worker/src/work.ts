// The work queue of a self-hosted Managed Agents environment.

import { withRetries } from "./retry.js";

// An item that was polled and not acknowledged is offered again after this long. It must outlast the retries of a
// start, or two runs of the Worker would start one session at the same time.
const RECLAIM_MS = 45_000;

export interface WorkEnv {
  ANTHROPIC_URL: string;
  ANTHROPIC_ENVIRONMENT_ID: string;
  ANTHROPIC_ENVIRONMENT_KEY: string;
}

export interface WorkItem {
  id: string;
  /** For the type "session", the id is that of the platform's session. */
  data: { type: string; id: string };
}

export class WorkQueue {
  constructor(private readonly env: WorkEnv) {}

  /** Claims the next item, or returns null if the queue is empty. */
  async poll(): Promise<WorkItem | null> {
    const text = await this.call("GET", `poll?reclaim_older_than_ms=${RECLAIM_MS}`);
    return text ? JSON.parse(text) : null;
  }

  /** Takes the item off the queue. */
  async acknowledge(item: WorkItem): Promise<void> {
    await this.call("POST", `${encodeURIComponent(item.id)}/ack`);
  }

  /** Tells the platform that nothing more runs for the item. */
  async stop(item: WorkItem): Promise<void> {
    await this.call("POST", `${encodeURIComponent(item.id)}/stop`, JSON.stringify({ force: true }));
  }

  private async call(method: string, path: string, body?: string): Promise<string> {
    const url = `${this.env.ANTHROPIC_URL}/v1/environments/${this.env.ANTHROPIC_ENVIRONMENT_ID}/work/${path}`;
    const headers = {
      authorization: `Bearer ${this.env.ANTHROPIC_ENVIRONMENT_KEY}`,
      "anthropic-version": "2026-10-21",
      "anthropic-beta": "managed-agents-2026-04-01",
      "content-type": "application/json",
    };
    const response = await withRetries(() => fetch(url, { method, headers, body, redirect: "manual" }));
    if (!response?.ok) throw new Error(`the platform's answer to ${method} ${path}: ${response?.status ?? "none"}`);
    return response.text();
  }
}
