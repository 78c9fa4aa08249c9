//go:build integration

package ui

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	protocol "github.com/chromedp/cdproto/input"
	"github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var screenshots = flag.String("screenshots", "", "save a picture of each page in this `directory`")

// startChromium starts the Chromium that ALOE_CHROMIUM names, or else the one on PATH. chromedp gives
// it a new profile, and turns its sandbox off only for root, for whom it would not start otherwise.
func startChromium(t *testing.T) context.Context {
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.DisableGPU, chromedp.StartTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if path := os.Getenv("ALOE_CHROMIUM"); path != "" {
		options = append(options, chromedp.ExecPath(path))
	}
	allocator, release := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(release)
	browser, quit := chromedp.NewContext(allocator)
	t.Cleanup(quit)
	require.NoError(t, chromedp.Do(browser), "this test needs Chromium, on PATH or in ALOE_CHROMIUM")
	return browser
}

// tab is a tab on a site. Its test fails if a script throws, or a page breaks its content policy or asks another server.
type tab struct {
	*site
	ctx context.Context
}

func openTab(t *testing.T, browser context.Context, s *site) tab {
	var mu sync.Mutex
	var faults []string
	ctx, closeTab := chromedp.NewContext(browser, chromedp.WithListener(func(event any) {
		mu.Lock()
		defer mu.Unlock()
		switch e := event.(type) {
		case *runtime.EventExceptionThrown:
			faults = append(faults, e.ExceptionDetails.Exception.Description)
		case *log.EventEntryAdded:
			if e.Entry.Source != "network" {
				faults = append(faults, e.Entry.Text)
			}
		case *network.EventRequestWillBeSent:
			if !strings.HasPrefix(e.Request.URL, s.address) {
				faults = append(faults, "a request for "+e.Request.URL)
			}
		}
	}))
	require.NoError(t, chromedp.Do(ctx, chromedp.EmulateViewport(1200, 800)))
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	t.Cleanup(func() {
		cancel()
		closeTab()
		mu.Lock()
		defer mu.Unlock()
		assert.Empty(t, faults)
	})
	return tab{s, ctx}
}

func (b tab) do(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	require.NoError(b.t, chromedp.Do(b.ctx, actions...))
}

// load is do for actions that lead to another page. It returns once that has loaded.
func (b tab) load(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	_, err := chromedp.RunResponse(b.ctx, actions...)
	require.NoError(b.t, err)
}

func (b tab) open(address string) { b.t.Helper(); b.load(chromedp.Navigate(b.address + address)) }

func click(selector string) chromedp.Action[chromedp.Void] {
	return chromedp.Click(chromedp.CSS(selector))
}

// press types as a keyboard does. chromedp.KeyEvent would enter a key's text even if the page has taken the key.
func press(keys string) chromedp.Action[chromedp.Void] {
	return chromedp.Func(func(ctx context.Context, _ *chromedp.Target) error {
		for _, key := range keys {
			events := kb.Encode(key)
			if len(events) == 3 {
				events[0].Text = events[1].Text
			}
			for _, event := range []*protocol.DispatchKeyEventParams{events[0], events[len(events)-1]} {
				if _, err := chromedp.Call(ctx, protocol.DispatchKeyEvent, *event); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func evaluate[T any](b tab, expression string) T {
	b.t.Helper()
	result, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](expression))
	require.NoError(b.t, err)
	return result
}

// shown returns the text that the user sees in the first element of a selector.
func (b tab) shown(selector string) string {
	b.t.Helper()
	return evaluate[string](b, fmt.Sprintf("document.querySelector(%q).innerText", selector))
}

// waitFor returns once the page, without being loaded again, has an element.
func (b tab) waitFor(selector string) {
	b.t.Helper()
	b.do(chromedp.WaitReady(chromedp.CSS(selector)))
}

func (b tab) prefer(theme string) {
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
	})
	require.NoError(b.t, err)
}

// look checks that the page fits a desk's screen and a phone's, and saves pictures of it if asked to.
func (b tab) look(name string) {
	b.t.Helper()
	for _, width := range []int64{380, 1200} {
		b.do(chromedp.EmulateViewport(width, 800))
		assert.True(b.t, evaluate[bool](b, "document.documentElement.scrollWidth <= innerWidth"), "%s is wider than %d", name, width)
		if *screenshots == "" {
			continue
		}
		for _, theme := range []string{"dark", "light"} {
			b.prefer(theme)
			picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
			require.NoError(b.t, err)
			require.NoError(b.t, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d-%s.png", name, width, theme)), picture, 0o644))
		}
	}
}
