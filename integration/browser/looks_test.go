package browser

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/postroom/postroom/examples/shop/payments"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
)

// inspect lists what is wrong with a page: it is wider than the screen, some text lacks the contrast
// that WCAG AA asks for, a control has no name, or markup from a payload became an element.
const inspect = `(() => {
	const faults = new Set();
	if (document.documentElement.scrollWidth > document.documentElement.clientWidth) faults.add("it scrolls sideways");
	if (document.querySelectorAll("h1").length !== 1) faults.add("it needs one h1");
	if (document.querySelector("main img")) faults.add("a payload became an element");
	if (document.getElementById("q").clientWidth < 200) faults.add("the search box is cramped");
	if (document.querySelector("tbody .pick input") && !document.querySelector(".all").checkVisibility()) faults.add("nothing selects all");
	const channels = (colour) => colour.match(/[\d.]+/g).map(Number);
	const luminance = (colour) => channels(colour).slice(0, 3)
		.map((c) => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
		.reduce((sum, c, i) => sum + c * [0.2126, 0.7152, 0.0722][i], 0);
	for (const el of document.querySelectorAll("body *")) {
		if (!el.checkVisibility()) continue;
		if (el.matches("input, select, textarea") && !el.ariaLabel && !el.labels?.length) faults.add("no name: " + el.outerHTML);
		if (![...el.childNodes].some((n) => n.nodeType === Node.TEXT_NODE && n.data.trim())) continue;
		let ground = el;
		while (channels(getComputedStyle(ground).backgroundColor)[3] === 0) ground = ground.parentElement;
		const style = getComputedStyle(el);
		const pair = [luminance(el instanceof SVGElement ? style.fill : style.color), luminance(getComputedStyle(ground).backgroundColor)];
		const contrast = (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05);
		if (!(contrast >= 4.5)) faults.add("contrast " + contrast.toFixed(2) + ": " + el.tagName + "." + el.className);
	}
	return [...faults];
})()`

// isLegible inspects the page on a phone and at a desk.
func (b *browser) isLegible(name string) {
	b.t.Helper()
	b.inspectOn(name+"-phone", 360)
	b.inspectOn(name+"-light", 1280)
}

func (b *browser) inspectOn(name string, width int64) {
	b.t.Helper()
	b.do(chromedp.EmulateViewport(width, 800))
	if faults := run(b, chromedp.Evaluate[[]string](inspect)); len(faults) > 0 {
		b.t.Errorf("%s: %q", name, faults)
	}
	b.photograph(name)
}

// addVariety gives the pages more to show: other causes, a conflict, a decision and an hour of counts.
func (w *world) addVariety() {
	for i := range 12 {
		w.place(order{fmt.Sprint("ORD-", 1100+i), fmt.Sprint("customer-", 20+i), int64(2500 + 730*i), "NOK"})
	}
	w.enqueue(outbox.Message{ID: "order.placed:ORD-1077", Key: []byte("customer-4"), Payload: []byte(`<img src="x">` + strings.Repeat("wide", 100))})
	w.enqueue(outbox.Message{ID: "order.placed:ORD-1038", Key: []byte("customer-3"), Payload: []byte(`{"order_id": "ORD-1038", "total_cents": 12900}`)})
	_, err := w.charge.Do(w.t.Context(), "order:ORD-1038", payments.Payment{OrderID: "ORD-1038", Cents: 13900})
	if !errors.Is(err, once.ErrConflict) {
		w.t.Fatalf("got %v, want a conflict", err)
	}
	w.await("15", `SELECT count(*) FROM postroom.parked WHERE state = 'dead'`)
	w.db.Do(`INSERT INTO postroom.audit (who, action, kind, name, subject, ref, why, detail) VALUES
		('support@example.com', 'discard', 'consumer', 'billing', 'order.placed:ORD-0991', 'parked:0', 'A test order from staging', '{"was": "dead"}')`)
	w.db.Do(`INSERT INTO postroom.stat SELECT date_trunc('minute', now()) - ago * interval '1 minute', kind, name, metric, n
		FROM generate_series(0, 59) ago, LATERAL (SELECT (1500 + 380 * sin(ago / 9.0) + ago * 7919 % 170)::int, greatest(0, 7 - abs(ago - 14))) t (flow, trouble),
		LATERAL (VALUES ('topic', 'store.orders', 'published', flow), ('consumer', 'billing', 'first_success', flow - 30 * trouble),
			('operation', 'charge', 'first_success', flow / 3), ('consumer', 'billing', 'first_failure', ago * 31 % 7 + 11 * trouble),
			('consumer', 'billing', 'retry_failure', ago * 13 % 5 / 4 + 4 * trouble), ('consumer', 'billing', 'dead_letter', trouble / 3)) v (kind, name, metric, n)
		ON CONFLICT (minute, kind, name, metric) DO UPDATE SET count = stat.count + excluded.count`)
	w.await("1", `SELECT count(*) FROM postroom.relay_instance WHERE partitions ? 'store.orders'`) // the overview lists the topic
}

func TestPages_AreLegibleInLightInDarkAndOnAPhone(t *testing.T) {
	t.Parallel()
	w, b := startWorld(t, "store.orders"), startBrowser(t)
	w.addVariety()
	pages := [][2]string{
		{"overview", ""}, {"queue", "queue"}, {"list", "list?reason=attempts"}, {"message", "message?id=order.placed:ORD-1042"},
		{"undecodable", "message?id=order.placed:ORD-1077"}, {"operation", "operation?name=charge&key=order:ORD-1038"}, {"conflict", "item?ref=conflict:1"},
		{"same-id", "list?kind=parked&reason=conflict&open=one"}, {"second-effect", "confirm?action=redrive&reason=conflict"},
		{"preview", "confirm?action=discard&reason=attempts"}, {"resolve", "confirm?action=resolve&name=charge"},
		{"correct", "confirm?action=correct&ref=" + testenv.One[string](w.db, `SELECT 'parked:' || min(id) FROM postroom.parked WHERE state = 'dead'`)},
		{"search", "search?q=order:ORD-1038"}, {"audit", "audit"}, {"checks", "checks"},
	}
	const background = `getComputedStyle(document.body).backgroundColor`
	backgrounds := map[string]string{}
	for _, page := range pages {
		b.open(w.url + page[1])
		for _, screen := range []struct {
			name, scheme string
			width        int64
		}{{"phone", "light", 360}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
			b.prefer(screen.scheme)
			b.inspectOn(page[0]+"-"+screen.name, screen.width)
			backgrounds[screen.scheme] = run(b, chromedp.Evaluate[string](background))
		}
	}
	b.open(w.url)
	b.inspectOn("overview-tablet", 800)
	b.do(chromedp.Click(chromedp.CSS("#theme")))
	b.open(w.url)
	if got := run(b, chromedp.Evaluate[string](background)); got != backgrounds["dark"] || got == backgrounds["light"] {
		t.Errorf("after choosing dark the background is %s, of %v", got, backgrounds)
	}
}
