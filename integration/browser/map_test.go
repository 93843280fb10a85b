package browser

import (
	"fmt"
	"net/http/httptest"
	"testing"

	"github.com/chromedp/chromedp"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/console"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// inspectMap lists the curves that miss their node or their port, and the labels that cover a node.
const inspectMap = `(() => {
	const faults = [], box = (el) => el.getBoundingClientRect(), middle = (el) => box(el).top + box(el).height / 2;
	for (const svg of document.querySelectorAll(".map-curves")) {
		const ends = [svg.previousElementSibling.querySelectorAll(".map-box"), svg.nextElementSibling.querySelectorAll(".map-edges li")];
		for (const path of svg.children) {
			const n = path.getAttribute("d").match(/\d+/g).map(Number);
			[n[1], n.at(-1)].forEach((y, i) => [...ends[i]].some((el) => Math.abs(middle(el) - box(svg).top - y) <= 1) || faults.push("astray: " + n));
		}
		for (const label of svg.nextElementSibling.querySelectorAll(".map-label")) {
			if (box(label).left < box(svg).left) faults.push("too wide: " + label.innerText);
		}
	}
	return faults;
})()`

func TestMap_IsLegibleWithFiftyTopics(t *testing.T) {
	t.Parallel()
	var databases []*admin.Admin
	for _, service := range filler.Services {
		db := testenv.DB(t)
		testenv.Must(t, filler.FillService(t.Context(), db.DB, db.Name, service))
		one, err := admin.New(db.DB, admin.Config{Name: service, Schema: db.Schema})
		testenv.Must(t, err)
		databases = append(databases, one)
	}
	pages, err := console.New(console.Config{Auth: console.Loopback(console.User{Name: "oncall"}), Logger: testenv.Logger(t)}, databases...)
	testenv.Must(t, err)
	server := httptest.NewServer(pages)
	defer server.Close()

	b := startBrowser(t)
	b.open(server.URL)
	for _, screen := range []struct {
		scheme string
		width  int64
	}{{"light", 360}, {"light", 1140}, {"dark", 1280}, {"light", 1280}} {
		b.do(chromedp.EmulateViewport(screen.width, 800))
		b.prefer(screen.scheme)
		faults := run(b, chromedp.Evaluate[[]string](inspect))
		if screen.width > 1120 {
			faults = append(faults, run(b, chromedp.Evaluate[[]string](inspectMap))...)
		}
		if len(faults) > 0 {
			t.Errorf("%+v: %q", screen, faults)
		}
		b.photograph(fmt.Sprint("map-", screen.scheme, "-", screen.width))
	}
	b.tabTo("and 11 more")
	b.enter()
	if faults := run(b, chromedp.Evaluate[[]string](inspectMap)); len(faults) > 0 {
		t.Errorf("with every topic: %q", faults)
	}
	b.photograph("map-whole")
	b.tabTo("shop.carts.changed")
	b.enter()
	b.sees("#activity", "Activity of topic shop.carts.changed")
}
