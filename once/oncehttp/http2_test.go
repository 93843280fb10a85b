package oncehttp_test

import (
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once/oncehttp"
	"github.com/postroom/postroom/retry"
)

const (
	frameHeaders, frameReset, frameSettings, frameGoAway = 1, 3, 4, 7
	protocolError, refusedStream                         = 1, 7
)

func frame(kind, flags byte, stream uint32, payload ...byte) []byte {
	return append(binary.BigEndian.AppendUint32([]byte{0, 0, byte(len(payload)), kind, flags}, stream), payload...)
}

// rawHTTP2 answers its first request with a frame that net/http's server never sends, and later ones with 200.
func rawHTTP2(t *testing.T, first func(stream uint32) []byte) (url string, requests *atomic.Int64) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	t.Cleanup(func() { l.Close() })
	requests = new(atomic.Int64)
	talk := func(conn net.Conn) {
		defer conn.Close()
		_, _ = io.CopyN(io.Discard, conn, 24) // the preface
		_, _ = conn.Write(frame(frameSettings, 0, 0))
		for head := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, head); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(head)>>8))
			switch stream := binary.BigEndian.Uint32(head[5:]); {
			case head[3] != frameHeaders:
			case requests.Add(1) == 1:
				_, _ = conn.Write(first(stream))
			default:
				_, _ = conn.Write(frame(frameHeaders, 5, stream, 0x88)) // the end of header and stream; status 200
			}
		}
	}
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go talk(conn)
		}
	}()
	return "http://" + l.Addr().String(), requests
}

func TestNoBlindRetry_HTTP2Resets(t *testing.T) {
	t.Parallel()
	reset := func(code byte) func(uint32) []byte {
		return func(stream uint32) []byte { return frame(frameReset, 0, stream, 0, 0, 0, code) }
	}
	goAway := func(uint32) []byte { return frame(frameGoAway, 0, 0, make([]byte, 8)...) }
	for name, c := range map[string]struct {
		first    func(uint32) []byte
		body     string
		plain    bool
		requests int64
		class    retry.Class
	}{
		"plain net/http resends":     {reset(protocolError), "", true, 2, retry.ClassNone},
		"protocol error":             {reset(protocolError), "charge", false, 1, retry.ClassUnknown},
		"protocol error, no body":    {reset(protocolError), "", false, 1, retry.ClassUnknown},
		"refused, so not processed":  {reset(refusedStream), "charge", false, 2, retry.ClassNone},
		"shutdown, so not processed": {goAway, "charge", false, 2, retry.ClassNone},
	} {
		url, requests := rawHTTP2(t, c.first)
		base := &http.Transport{Protocols: new(http.Protocols)}
		base.Protocols.SetUnencryptedHTTP2(true)
		client := newClient(t, oncehttp.TransportConfig{Base: base})
		if c.plain {
			client.Transport = base
		}
		_, err := send(t.Context(), client, "POST", url, c.body)
		if retry.Classify(err).Class != c.class || requests.Load() != c.requests {
			t.Errorf("%s: %d requests, and %v", name, requests.Load(), err)
		}
	}
}
