// Package browser tests the console in headless Chromium, over a real relay, inbox and operation.
// It is a module of its own, so that applications do not depend on the browser's driver.
//
// It needs chromium or google-chrome on the PATH, and nginx. "go test -screenshots DIR" keeps a picture of each page.
package browser
