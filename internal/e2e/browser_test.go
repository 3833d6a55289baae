package e2e

import (
	"context"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A tab is one of a real headless Chromium, which can reach nothing but loopback.
type tab struct {
	t   *testing.T
	ctx context.Context //nolint:containedctx // It is how chromedp names a tab.
}

func startBrowser(t *testing.T) tab {
	t.Helper()
	ctx, stop := chromedp.NewExecAllocator(context.Background(), append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(Program(t, "chromium")), chromedp.UserDataDir(Dir(t)),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(stop)
	ctx, _ = chromedp.NewContext(ctx)
	Check(t, chromedp.Do(ctx))
	// Whatever the content policy blocks, and whatever the script throws, is said there.
	messages, done := chromedp.Console(ctx), make(chan struct{})
	go func() {
		defer close(done)
		for m, err := range messages {
			if err == nil && (m.IsException() || m.Source == "security") {
				t.Errorf("the browser said: %s", m)
			}
		}
	}()
	t.Cleanup(func() {
		stop()
		<-done
	})
	return tab{t, ctx}
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, Patience)
	defer cancel()
	Check(b.t, chromedp.Do(ctx, actions...))
}

func (b tab) eval(expression string) string {
	b.t.Helper()
	return Must(chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+expression+")")))(b.t)
}

// await waits until an expression holds, also across a navigation.
func (b tab) await(expression string) {
	b.t.Helper()
	Eventually(b.t, expression, func() error {
		holds, err := chromedp.Run(b.ctx,
			chromedp.Evaluate[bool]("document.readyState == 'complete' && Boolean("+expression+")"))
		if err == nil && !holds {
			text, _ := chromedp.Run(b.ctx, chromedp.Evaluate[string]("document.body.innerText")) // It may be leaving.
			err = fmt.Errorf("the page says: %s", text)
		}
		return err
	})
}

func (b tab) awaitText(phrase string) {
	b.t.Helper()
	b.await(fmt.Sprintf("document.body.innerText.includes(%q)", phrase))
}

// tabTo presses Tab until the focus is on the first thing with that text.
func (b tab) tabTo(text string) {
	b.t.Helper()
	for range 100 {
		if b.do(chromedp.KeyEvent(kb.Tab)); b.eval("document.activeElement.innerText") == text {
			return
		}
	}
	b.t.Fatalf("the keyboard does not reach %q", text)
}

func (b tab) press(text string) {
	b.t.Helper()
	b.tabTo(text)
	b.await(settled)
	b.do(chromedp.KeyEvent(kb.Enter))
}

// checkLooks has the page at a phone's width, in light and in dark.
func (b tab) checkLooks() {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(360, 740))
	for scheme, dark := range map[string]string{"light": "false", "dark": "true"} {
		Must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
		}))(b.t)
		Equal(b.t, "the page is dark in "+scheme,
			b.eval(`getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`), dark)
	}
	Equal(b.t, b.eval("document.title")+" is wider than a phone by",
		b.eval("document.documentElement.scrollWidth - document.documentElement.clientWidth"), "0")
	Equal(b.t, "what it loads from elsewhere", b.eval(
		"performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin + '/')).length"), "0")
	Equal(b.t, "a caller's markup in it",
		b.eval("document.querySelectorAll('main script, main img').length + ' ' + window.turned"), "0 undefined")
	b.do(chromedp.EmulateViewport(1280, 2000))
}

const settled = "!document.querySelector('[aria-disabled]')"

// Nothing here touches the mouse, but to click where a button has just moved to.
func TestAnApproverDecidesInABrowser(t *testing.T) {
	t.Parallel()
	b, d := startBrowser(t), newDesk(t)
	address, console := d.approver.console(t)
	b.do(chromedp.Navigate(address))
	b.awaitText("No request is waiting")

	// It appears with no reload, and its markup stays text by either way.
	d.bot.issue(t, "api")
	memo := "<b>rent</b>" + strings.Repeat("x", 300)
	first := d.ask(t, memo)
	for range 2 {
		b.awaitText(first)
		Equal(t, "the agent's words", b.eval("document.querySelector('.words blockquote').textContent"),
			strings.NewReplacer("\u202e", `\u202e`, "\x1b", `\x1b`, "\U000e0100", `\U000e0100`).Replace(hostile))
		Contains(t, b.eval("document.querySelector('.columns').innerText"), "acme-iban bound by the policy",
			memo+" proposed by the agent", "api × 1")
		Equal(t, "the title", b.eval("document.title"), "(1) Approvals · Mayfly")
		b.checkLooks()
		b.do(chromedp.Reload())
	}

	// A refresh keeps the focus and the chosen period.
	b.tabTo("Approve for")
	b.do(chromedp.KeyEvent(kb.Tab), chromedp.KeyEvent(kb.ArrowDown))
	second := d.ask(t, "fees")
	b.awaitText(second)
	Equal(t, "the choice in focus", b.eval("document.activeElement.value"), "1h")

	// The agent makes its card longer, and the click that comes as the buttons move does nothing.
	b.await(settled)
	b.eval(`new MutationObserver((_, observer) => {
		if (!document.body.innerText.includes("NOT_GRANTED")) return;
		observer.disconnect();
		document.addEventListener("submit", (event) => { window.heldBack = event.defaultPrevented });
		document.querySelector(".decide button").click();
	}).observe(document.body, {childList: true, subtree: true})`)
	d.bot.run(t, "issue", "secret-db", "--out", Dir(t)).exits(t, 3)
	b.await("window.heldBack")
	d.pay(t, memo).exits(t, 4)

	// So does one that comes as the page loads, which may be the second half of a double click.
	const clickAtLoad = `addEventListener("DOMContentLoaded", () => {
		document.addEventListener("submit", (event) => { window.heldAtLoad = event.defaultPrevented });
		document.querySelector(".decide button").click();
	})`
	early := Must(chromedp.Call(b.ctx, page.AddScriptToEvaluateOnNewDocument,
		page.AddScriptToEvaluateOnNewDocumentParams{Source: clickAtLoad}))(t)
	b.do(chromedp.Reload())
	b.await("window.heldAtLoad")
	Must(chromedp.Call(b.ctx, page.RemoveScriptToEvaluateOnNewDocument,
		page.RemoveScriptToEvaluateOnNewDocumentParams(early)))(t)

	b.press("Approve once")
	b.awaitText("Approved: bot may have one credential for bank")
	Contains(t, b.eval("document.getElementById('notice').innerText"), memo)
	d.pay(t, memo).ok(t)
	b.awaitText("bank × 1")
	b.press("Deny")
	b.awaitText("No request is waiting")
	d.pay(t, "fees").exits(t, 3, "APPROVAL_DENIED")
	Equal(t, "who approved", d.records(t, "--outcome", "issued")[0].Details["approved_by"], "approver/finance")

	// A request that leaves keeps its place, so that the next does not take it.
	leaves, stays := d.ask(t, "one"), d.ask(t, "two")
	b.awaitText(stays)
	place := fmt.Sprintf("document.getElementById('request-%s').offsetTop", stays)
	before := b.eval(place)
	d.approver.run(t, "deny", leaves).ok(t)
	b.awaitText("This request is no longer listed")
	Equal(t, "the next one's place", b.eval(place), before)
	Equal(t, "the buttons that are left", b.eval("[...document.querySelectorAll('.decide button')]"+
		".filter(b => b.checkVisibility({visibilityProperty: true})).length"), "3")
	d.approver.run(t, "deny", stays).ok(t)
	b.await("!document.querySelector('.request')")

	// A page that can no longer be current says so.
	d.server.Stop(syscall.SIGTERM)
	b.awaitText("This page is out of date. That failed: no answer from the CA")
	d.serve(t)
	b.await("document.getElementById('stale').hidden")
	console.Stop(syscall.SIGTERM)
	b.awaitText("The console, or the CA, does not answer")
}

func TestAnOperatorRevokesASessionInABrowser(t *testing.T) {
	t.Parallel()
	b, d := startBrowser(t), newDesk(t)
	address, _ := d.console(t)
	d.bot.issue(t, "api")
	d.ask(t, "rent")
	d.run(t, "rotate", "api", "stage").ok(t)
	for _, path := range []string{
		"approvals",
		"sessions",
		"sessions/" + d.session,
		"sessions/" + d.session + "/revoke",
		"access",
		"activity",
		"roots",
	} {
		b.do(chromedp.Navigate(address + path))
		b.await("document.querySelector('#content .card')")
		b.checkLooks()
	}
	d.run(t, "rotate", "api", "activate").ok(t)
	b.awaitText("Generation 1 retiring")

	b.press("Activity")
	b.awaitText("1 issued")
	b.press(d.session[:8])
	for _, answer := range []string{"Keep it", "Revoke the session"} {
		b.awaitText("api × 1 by web")
		b.await("document.title == 'Session · Mayfly'")
		b.press("Revoke…")
		b.awaitText("This cannot be undone")
		d.bot.run(t, "destinations").ok(t)
		b.press(answer)
	}
	b.awaitText("api: revoked 1 valid certificate(s)")
	Contains(t, b.eval("document.body.innerText"), "bot ended", "No guard refuses them")
	d.bot.run(t, "destinations").exits(t, 3, "SESSION_ENDED")
}
