package retry

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/url"
	"os"
	"strings"
)

// Network classifies a failure to reach a server or to hear from it. Its codes begin with "net:".
//
// A failed name lookup, dial or TLS handshake sent nothing and is ClassRetryable. An untrusted
// certificate or an unusable address is ClassPermanent. Any other timeout, cancellation or broken
// connection may have come after the server acted, and is ClassUnknown.
func Network(err error) Verdict {
	var (
		dns         *net.DNSError
		op          *net.OpError
		request     *url.Error
		certificate *tls.CertificateVerificationError
		address     *net.AddrError
	)
	isOp, isRequest := errors.As(err, &op), errors.As(err, &request)
	switch {
	case errors.As(err, &certificate):
		return Verdict{Class: ClassPermanent, Code: "net:certificate"}
	case errors.As(err, &address), isRequest && unusableURL(request):
		return Verdict{Class: ClassPermanent, Code: "net:address"}
	case errors.As(err, &dns):
		return Verdict{Class: ClassRetryable, Code: "net:dns"}
	case isOp && (op.Op == "dial" || op.Op == "proxyconnect"):
		return Verdict{Class: ClassRetryable, Code: "net:dial"}
	case isRequest && hasText(request.Err, "net/http: TLS handshake timeout"):
		return Verdict{Class: ClassRetryable, Code: "net:handshake"}
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, os.ErrDeadlineExceeded), isRequest && request.Timeout():
		return Verdict{Class: ClassUnknown, Code: "net:timeout"}
	case errors.Is(err, context.Canceled):
		return Verdict{Class: ClassUnknown, Code: "net:cancelled"}
	case isOp, isRequest:
		return Verdict{Class: ClassUnknown, Code: "net:broken"}
	}
	return Verdict{}
}

func unusableURL(e *url.Error) bool {
	return e.Op == "parse" || hasText(e.Err, "unsupported protocol scheme") || hasText(e.Err, "http: no Host in request URL")
}

// hasText recognises the errors for which net/http exports neither a type nor a value.
func hasText(err error, prefix string) bool {
	return err != nil && strings.HasPrefix(err.Error(), prefix)
}

func isNetworkError(link error) bool {
	switch link.(type) { //nolint:errorlint // asks about this link alone
	case *net.OpError, *net.DNSError:
		return true
	}
	return false
}
