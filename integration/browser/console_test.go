package browser

import (
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postroom/postroom/internal/testing/testenv"
)

func (b *browser) seesBothEntries() {
	b.t.Helper()
	b.sees("main tbody", "Resolve", "order:ORD-1038", "the provider shows the charge", "oncall@example.com",
		"Redrive", "order.placed:ORD-1042", "rates are loaded", "oncall@example.com")
}

func TestNoSilence_AnOperatorMendsBothWithoutJavaScript(t *testing.T) {
	t.Parallel()
	w, b := startWorld(t, testenv.Name("orders")), startBrowser(t)
	b.forbidScripts()
	b.open(w.url)
	b.sees(".tiles", "Needs a person 2", "Blocked keys 1", "2 messages queued", "Unknown outcomes 1")
	if run(b, chromedp.Evaluate[bool](`!document.getElementById("theme").hidden`)) {
		t.Fatal("the script ran")
	}

	b.click("Needs a person")
	b.sees(".causes", "Every attempt failed", "no exchange rate for NOK", "consumer billing")
	b.click("Every attempt failed")
	b.sees("h1", "order.placed:ORD-1042")
	b.sees("#behind", "Waiting behind it 2", "ORD-1043", "Queued", "ORD-1051", "Queued")
	b.sees("#content", `"currency": "NOK"`)
	b.sees("#timeline", "Attempt 1 failed", "Attempt 3 failed", "dead letter")
	deadLetter := run(b, chromedp.Location())

	w.hasRates.Store(true)
	b.click("Redrive")
	b.sees("#preview", "order.placed:ORD-1042")
	b.fill("why", "rates are loaded")
	b.click("Redrive")
	b.sees("#result", "Redriven: order.placed:ORD-1042")

	b.click("Needs a person")
	b.click("The outcome is unknown")
	b.sees("main", "order:ORD-1038", "Unknown", "The call may have happened")
	b.click("Resolve")
	b.do(chromedp.Click(chromedp.CSS("[value=succeeded]")))
	b.fill("reference", "ch_seen")
	b.fill("why", "the provider shows the charge")
	b.click("Resolve")
	b.sees("main", "Resolved: order:ORD-1038", "Succeeded")

	w.awaitMended()
	b.open(deadLetter)
	b.sees(".head", "Applied")
	b.sees("#timeline", "Redrive by oncall@example.com", "rates are loaded", "Applied")
	b.click("Needs a person")
	b.sees("main", "Nothing needs a person")
	b.click("Audit log")
	b.seesBothEntries()
}

func TestNoSilence_AnOperatorMendsBothByKeyboardAlone(t *testing.T) {
	t.Parallel()
	w, b := startWorld(t, testenv.Name("orders")), startBrowser(t)
	b.open(w.url + "list?kind=parked")
	b.do(chromedp.KeyEvent(kb.Tab))
	b.sees(":focus", "Skip to content")
	b.do(chromedp.KeyEvent(kb.Enter), chromedp.WaitReady(chromedp.CSS("main:focus")))

	w.hasRates.Store(true)
	b.tabTo("Select all")
	b.do(chromedp.KeyEvent(" "))
	b.tabTo("Redrive")
	b.enter()
	b.tabTo("Why?")
	b.do(chromedp.KeyEvent("rates are loaded"))
	b.enter()
	b.sees(".notice", "Redriven")

	b.pressSlash()
	b.do(chromedp.KeyEvent("order:ORD-1038"))
	b.enter()
	b.tabTo("Operation charge")
	b.enter()
	b.tabTo("Resolve")
	b.enter()
	b.tabTo("It succeeded")
	b.do(chromedp.KeyEvent(" "))
	b.tabTo("Reference")
	b.do(chromedp.KeyEvent("ch_seen"))
	b.tabTo("Why?")
	b.do(chromedp.KeyEvent("the provider shows the charge"))
	b.enter()

	w.awaitMended()
	b.tabTo("Audit log")
	b.enter()
	b.seesBothEntries()

	b.tabTo("Needs a person")
	b.enter()
	b.sees("main", "Nothing needs a person")
	w.hasRates.Store(false)
	w.place(order{"ORD-1060", "customer-9", 100, "SEK"})
	testenv.Eventually(t, "the queue refreshes by itself", func() bool { return strings.Contains(b.text("main"), "no exchange rate for SEK") })
}
