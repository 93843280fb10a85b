// Package httpsem says what HTTP's methods and redirects imply about a request's effect.
package httpsem

import (
	"context"
	"net/http"
	"strings"
)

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

// Dropped reports whether req is the GET that net/http made of an unsafe request after a 301.
// That status says that the address has moved, so the success of req is not that of the request.
func Dropped(req *http.Request) bool {
	for ; req.Response != nil && req.Response.Request != nil; req = req.Response.Request {
		if req.Response.StatusCode == http.StatusMovedPermanently && !Safe(req.Response.Request.Method) {
			return true
		}
	}
	return false
}

// Facts are what a transport knows about a request, and whoever judges the response cannot see.
type Facts struct {
	// Keyed is whether the request has an idempotency key.
	Keyed bool
	// InDoubt is whether an earlier request for the same work may have been carried out.
	InDoubt bool
}

type factsKey struct{}

// WithFacts returns a copy of req for which [FactsOf] returns f.
func WithFacts(req *http.Request, f Facts) *http.Request {
	return req.WithContext(context.WithValue(req.Context(), factsKey{}, f))
}

// FactsOf returns what the transport noted. It also knows a key by the usual names of its header.
func FactsOf(req *http.Request) Facts {
	f, _ := req.Context().Value(factsKey{}).(Facts)
	for name := range req.Header {
		name = strings.ToLower(name)
		f.Keyed = f.Keyed || strings.Contains(name, "idempoten") || name == "repeatability-request-id" || name == "paypal-request-id"
	}
	return f
}
