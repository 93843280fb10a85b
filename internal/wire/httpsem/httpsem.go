// Package httpsem says what HTTP's methods and redirects imply about a request's effect.
package httpsem

import "net/http"

// Safe reports whether a method only reads.
func Safe(method string) bool {
	switch method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}

// AfterEffect reports whether req fetches the page to which an unsafe request was redirected.
// That request may well have been carried out, however req ends.
func AfterEffect(req *http.Request) bool {
	if !Safe(req.Method) {
		return false // a 307 or 308 passes the request on without carrying it out
	}
	for req.Response != nil && req.Response.Request != nil {
		if req = req.Response.Request; !Safe(req.Method) {
			return true
		}
	}
	return false
}
