package browser

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/postroom/postroom/internal/testing/testenv"
)

var screenshots = flag.String("screenshots", "", "`directory` in which to keep a picture of each page")

func TestMain(m *testing.M) { testenv.Main(m) }

// A browser is one Chromium with a fresh profile. Whatever it complains of, such as a script's
// error or a breach of the Content-Security-Policy, fails the test.
type browser struct {
	t   *testing.T
	ctx context.Context
	// expectsFailedRequests excuses the browser's note on a request that got an error, or no answer.
	expectsFailedRequests atomic.Bool
}

func startBrowser(t *testing.T) *browser {
	profile, err := os.MkdirTemp("", "postroom-browser-")
	testenv.Must(t, err)
	options := []chromedp.ExecAllocatorOption{
		chromedp.UserDataDir(profile), chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.WSURLReadTimeout(testenv.Patience),
	}
	for _, name := range []string{
		"headless", "disable-gpu", "disable-quic", "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync",
		"disable-dev-shm-usage", "hide-scrollbars", "ignore-certificate-errors",
	} {
		options = append(options, chromedp.Flag(name, true))
	}
	ctx, stopTimer := context.WithTimeout(context.Background(), 5*testenv.Patience)
	ctx, stopProcess := chromedp.NewExecAllocator(ctx, options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	var listening sync.WaitGroup
	t.Cleanup(func() {
		_ = chromedp.Cancel(ctx)
		closeTab()
		stopProcess()
		stopTimer()
		listening.Wait()
		_ = os.RemoveAll(profile) // a helper process may still be writing to it
	})
	b := &browser{t: t, ctx: ctx}
	b.do(chromedp.EmulateViewport(1280, 800))
	messages := chromedp.Console(ctx)
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			}
			if !b.expectsFailedRequests.Load() || !strings.HasPrefix(m.Text, "Failed to load resource") {
				t.Errorf("the browser says: %v", m)
			}
		}
	})
	return b
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testenv.Must(b.t, chromedp.Do(b.ctx, steps...))
}

func run[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	v, err := chromedp.Run(b.ctx, action)
	testenv.Must(b.t, err)
	return v
}

// load does step, and waits for the page that it leads to.
func (b *browser) load(step chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	resp, err := chromedp.RunResponse(b.ctx, step)
	testenv.Must(b.t, err)
	if resp.Status != 200 {
		b.t.Fatalf("%s answered %d: %s", resp.URL, resp.Status, b.text("body"))
	}
}

func (b *browser) open(url string) { b.t.Helper(); b.load(chromedp.Navigate(url)) }

// click presses the mouse on the first link or button whose text begins with label.
func (b *browser) click(label string) {
	b.t.Helper()
	find := fmt.Sprintf(`[...document.querySelectorAll("a, button")].find(el => el.textContent.trim().startsWith(%q))`, label)
	if !run(b, chromedp.Evaluate[bool]("!!"+find)) {
		b.t.Fatalf("nothing to click is called %q:\n%s", label, b.text("body"))
	}
	at := run(b, chromedp.Evaluate[[2]float64](`(el => {
		el.scrollIntoView({block: "center"});
		const box = el.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(`+find+`)`))
	b.load(chromedp.MouseClickXY(at[0], at[1]))
}

func (b *browser) fill(name, text string) {
	b.t.Helper()
	b.do(chromedp.SendKeys(chromedp.CSS("[name="+name+"]"), text))
}

func (b *browser) text(selector string) string {
	b.t.Helper()
	return strings.Join(strings.Fields(run(b, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector)))), " ")
}

// sees fails unless the element shows phrases, in that order.
func (b *browser) sees(selector string, phrases ...string) {
	b.t.Helper()
	if all := b.text(selector); firstMissing(all, phrases) != "" {
		b.t.Fatalf("%s lacks %q in its place:\n%s", selector, firstMissing(all, phrases), all)
	}
}

func firstMissing(text string, phrases []string) string {
	for _, phrase := range phrases {
		var found bool
		if _, text, found = strings.Cut(text, phrase); !found {
			return phrase
		}
	}
	return ""
}

func (b *browser) lacks(selector string, phrases ...string) {
	b.t.Helper()
	all := b.text(selector)
	for _, phrase := range phrases {
		if strings.Contains(all, phrase) {
			b.t.Errorf("%s has %q:\n%s", selector, phrase, all)
		}
	}
}

// awaits is sees for a page that must get there without a reload. It hurries the page along as coming back to its tab does.
func (b *browser) awaits(selector string, phrases ...string) {
	b.t.Helper()
	for end := time.Now().Add(testenv.Patience); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf(`document.querySelector(%q)?.innerText ?? ""`, selector)))
		if err == nil && firstMissing(strings.Join(strings.Fields(text), " "), phrases) == "" {
			return
		}
		_, _ = chromedp.Run(b.ctx, chromedp.Evaluate[bool](`document.dispatchEvent(new Event("visibilitychange"))`)) // it fails while a page loads
	}
	b.t.Fatalf("%s never shows %q:\n%s", selector, phrases, b.text("body"))
}

// tabTo presses Tab until the focus is on what is called label. Each stop must show where it is.
func (b *browser) tabTo(label string) {
	b.t.Helper()
	for range 80 {
		b.do(chromedp.KeyEvent(kb.Tab))
		stop := run(b, chromedp.Evaluate[struct {
			Name    string `json:"name"`
			Visible bool   `json:"visible"`
		}](`(el => {
			const style = getComputedStyle(el), box = el.getBoundingClientRect();
			return {
				name: (el.ariaLabel || (el.labels?.[0] ?? el).textContent).trim(),
				visible: el === document.body || style.outlineStyle !== "none" && parseFloat(style.outlineWidth) >= 2 && box.bottom > 0 && box.top < innerHeight,
			};
		})(document.activeElement)`))
		if !stop.Visible || stop.Name == "" {
			b.t.Fatalf("the focus cannot be seen, or is on something without a name: %+v", stop)
		}
		if strings.HasPrefix(stop.Name, label) {
			return
		}
	}
	b.t.Fatalf("Tab never reaches %q:\n%s", label, b.text("body"))
}

func (b *browser) enter() { b.t.Helper(); b.load(chromedp.KeyEvent(kb.Enter)) }

// pressSlash sends the key and its character as one event, as a keyboard does, so that a page can keep it from being typed.
func (b *browser) pressSlash() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Key: "/", Text: "/"})
	testenv.Must(b.t, err)
}

func (b *browser) prefer(scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	testenv.Must(b.t, err)
}

func (b *browser) forbidScripts() {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	testenv.Must(b.t, err)
}

func (b *browser) photograph(name string) {
	b.t.Helper()
	if *screenshots != "" {
		testenv.Must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), run(b, chromedp.FullScreenshot(100)), 0o644))
	}
}
