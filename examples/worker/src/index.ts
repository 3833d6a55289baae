// A control plane for Managed Agents. It starts a Mayfly session for each work item that it takes from the platform.
// It does not hold the webhook's signing secret: Mayfly does.

import { base64url, Caller, MayflyError } from "./mayfly.js";
import { type WorkEnv, type WorkItem, WorkQueue } from "./work.js";

interface Env extends WorkEnv {
  MAYFLY_URL: string;
  MAYFLY_KEY: string;
  MAYFLY_ENVIRONMENT: string;
  CRM_URL: string;
}

// The platform's events are a few hundred bytes, and anyone can post here.
const MAX_BODY = 1 << 20;

// One run takes at most this many work items, to stay within a Worker's limits.
const MAX_ITEMS = 25;

// A platform's session can be idle for days and then go on, and its Mayfly session cannot be started anew once it has
// expired. So ask for the longest lifetime, 7 days. Mayfly ends the session sooner if the platform does.
const SESSION_TTL = "604800s";

// After these answers to StartSession, the work item gets no sandbox and is not tried again.
const REFUSALS = ["FORBIDDEN", "REVOKED", "SESSION_ENDED", "SESSION_EXPIRED"];

// How to answer the platform. Anything but 2xx has it try again, three times in all.
const STATUS: Record<string, number> = { WEBHOOK_REPLAYED: 204, WEBHOOK_MALFORMED: 400, WEBHOOK_FORGED: 401, WEBHOOK_STALE: 401 };

export default {
  async fetch(request: Request, env: Env, ctx: ExecutionContext): Promise<Response> {
    if (request.method !== "POST") return new Response(null, { status: 405 });
    if (!(Number(request.headers.get("content-length") ?? NaN) <= MAX_BODY)) return new Response(null, { status: 413 });
    try {
      const plane = await Caller.fromPEM(env.MAYFLY_URL, env.MAYFLY_KEY);
      // If the event says that a session is over, this also ends it in Mayfly.
      const event = await plane.call<{ event_type: string }>("VerifyWebhook", {
        environment: env.MAYFLY_ENVIRONMENT,
        id: request.headers.get("webhook-id"),
        timestamp: request.headers.get("webhook-timestamp"),
        signature: request.headers.get("webhook-signature"),
        body: base64url(new Uint8Array(await request.arrayBuffer())),
        attempt: crypto.randomUUID(),
      });
      if (event.event_type === "session.status_run_started") ctx.waitUntil(drain(plane, env).catch(log));
      return new Response(null, { status: 204 });
    } catch (error) {
      log(error);
      return new Response(null, { status: (error instanceof MayflyError && STATUS[error.reason]) || 503 });
    }
  },

  // The cron trigger picks up work whose webhook was lost, and work that an earlier run had to leave.
  async scheduled(_controller: ScheduledController, env: Env): Promise<void> {
    await drain(await Caller.fromPEM(env.MAYFLY_URL, env.MAYFLY_KEY), env);
  },
} satisfies ExportedHandler<Env>;

/** Runs the queued work. A webhook only says that there is some: the queue may also hold other sessions' items. */
async function drain(plane: Caller, env: Env): Promise<void> {
  const queue = new WorkQueue(env);
  for (let polled = 0; polled < MAX_ITEMS; polled++) {
    const item = await queue.poll();
    if (!item) return;
    try {
      await handle(item, queue, plane, env);
    } catch (error) {
      log(error);
      // The next item would fail in the same way, so leave the queue to a later run.
      if (error instanceof MayflyError && (error.retryAfter > 0 || error.reason === "UNREACHABLE")) return;
    }
  }
}

async function handle(item: WorkItem, queue: WorkQueue, plane: Caller, env: Env): Promise<void> {
  // Start the session before acknowledging the item. If that fails, the platform offers the item again.
  const agent = item.data.type === "session" ? await startSession(plane, item.data.id, env) : null;
  await queue.acknowledge(item);
  try {
    if (agent) await runSandbox(agent, env);
  } finally {
    await queue.stop(item);
  }
}

/** Returns the agent's enrolled session, or null if Mayfly refuses it one. */
async function startSession(plane: Caller, platformSession: string, env: Env): Promise<Caller | null> {
  try {
    // Mayfly asks the platform whose session this is. Enrolling again revokes what the earlier key got, so where a
    // sandbox outlives its work item, start the session only when you build a sandbox.
    const { token } = await plane.call<{ token: string }>("StartSession", {
      environment: env.MAYFLY_ENVIRONMENT,
      platform_session: platformSession,
      ttl: SESSION_TTL,
    });
    // Either hand the token to the sandbox or, as here, keep the session's key outside it.
    return await Caller.enroll(env.MAYFLY_URL, token);
  } catch (error) {
    if (!(error instanceof MayflyError && REFUSALS.includes(error.reason))) throw error;
    log(error);
    return null;
  }
}

/** Stands for your sandbox, whose outgoing calls the Worker makes. This one calls a CRM once. */
async function runSandbox(agent: Caller, env: Env): Promise<void> {
  const { jwt } = await agent.call<{ jwt: string }>("Issue", { destination: "crm" });
  const headers = { authorization: `Bearer ${jwt}` };
  const response = await fetch(env.CRM_URL, { method: "POST", headers, redirect: "manual" });
  if (!response.ok) throw new Error(`the CRM answered ${response.status}`);
}

function log(error: unknown): void {
  console.error(String(error));
}
