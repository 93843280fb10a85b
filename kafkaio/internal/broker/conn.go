package broker

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/apiversions"
	"github.com/segmentio/kafka-go/sasl"

	"github.com/postroom/postroom/internal/run/guard"
)

// maxResponse bounds one answer. It is above what brokers send by default (fetch.max.bytes is 55 MiB).
const maxResponse = 256 << 20

// Config says how to reach a cluster.
type Config struct {
	// Addrs are the brokers to ask first.
	Addrs    []string
	ClientID string
	// Timeout bounds connecting, and the wait for each answer.
	Timeout time.Duration
	// TLS returns the settings for one new connection. It is nil for plain text.
	TLS func(host string) (*tls.Config, error)
	// Login is nil for a listener without SASL.
	Login *Login
}

// A conn is a connection to a broker that has logged in. It carries one request at a time.
type conn struct {
	socket   net.Conn // under TLS, whose own Close can wait for the peer
	stream   net.Conn
	in       *bufio.Reader
	clientID string
	offered  map[protocol.ApiKey]Versions
	cluster  string
	serial   int32
	// request and out are kept between raw requests for their memory.
	request Writer
	out     *bufio.Writer
	checked checkedWriter
	// expires is shortly before the SASL session ends, or zero. A broker hangs up on a later request.
	expires time.Time
	// mutedUntil is when the broker reads from this connection again, after a throttled answer.
	mutedUntil time.Time
	heardAt    time.Time
	idle       *time.Timer
}

// connect dials addr and logs in, with certificates and password read afresh.
func (c *Config) connect(ctx context.Context, addr string) (*conn, error) {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, c.Timeout)
	defer cancel()
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	cn := &conn{socket: socket, stream: socket, clientID: c.ClientID}
	err = cn.within(ctx, func() error {
		if c.TLS != nil {
			if err := cn.encrypt(ctx, c.TLS, host); err != nil {
				return err
			}
		}
		cn.in = bufio.NewReader(cn.stream)
		if err := cn.negotiate(); err != nil {
			if c.TLS == nil {
				return fmt.Errorf("%w (is this a Kafka listener, and does it need TLS?)", err)
			}
			return fmt.Errorf("%w (is this a Kafka listener, and does it need a client certificate?)", err)
		}
		if c.Login != nil {
			number, _ := strconv.Atoi(port) // it has just been dialled
			if err := guard.Redact(guard.Call("the SASL password function or mechanism", func() error {
				return cn.logIn(sasl.WithMetadata(ctx, &sasl.Metadata{Host: host, Port: number}), c.Login)
			})); err != nil {
				return err
			}
		}
		var md Metadata
		err := cn.roundTripRaw(metadataRequest(nil, &md))
		if cn.cluster = md.ClusterID; c.Login == nil && errors.Is(err, ErrHungUp) {
			return fmt.Errorf("%w (does this listener need SASL?)", err)
		}
		return err
	})
	if err != nil {
		cn.close()
		return nil, err
	}
	return cn, nil
}

func (cn *conn) close() { _ = cn.socket.Close() }

// abort closes a connection whose request was given up, and discards what the broker has not received.
// After a plain close the kernel would go on sending, and the request could arrive minutes late.
func (cn *conn) abort() {
	if tcp, ok := cn.socket.(*net.TCPConn); ok {
		_ = tcp.SetLinger(0)
	}
	cn.close()
}

// within runs exchange, and breaks its reads and writes when ctx ends. After an error, close cn.
func (cn *conn) within(ctx context.Context, exchange func() error) error {
	stop := context.AfterFunc(ctx, cn.abort)
	err := exchange()
	if stop() {
		return err
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("no answer in time: %w", ctx.Err())
	}
	return ctx.Err()
}

func (cn *conn) encrypt(ctx context.Context, load func(string) (*tls.Config, error), host string) error {
	cfg, err := load(host)
	if err != nil {
		return err
	}
	stream := tls.Client(cn.socket, cfg)
	if err := guard.Redact(guard.Call("a function of TLS.Base", func() error { return stream.HandshakeContext(ctx) })); err != nil {
		return fmt.Errorf("TLS handshake (does this listener use TLS, with an authority that we trust?): %w", err)
	}
	cn.stream = stream
	return nil
}

func (cn *conn) negotiate() error {
	msg, err := cn.roundTrip(&apiversions.Request{})
	if err != nil {
		return err
	}
	res := msg.(*apiversions.Response)
	if res.ErrorCode != 0 {
		return kafka.Error(res.ErrorCode)
	}
	cn.offered = make(map[protocol.ApiKey]Versions, len(res.ApiKeys))
	for _, api := range res.ApiKeys {
		cn.offered[protocol.ApiKey(api.ApiKey)] = Versions{api.MinVersion, api.MaxVersion}
	}
	return nil
}

func (cn *conn) roundTrip(req protocol.Message) (protocol.Message, error) {
	version, err := cn.version(req.ApiKey(), libraryVersions[req.ApiKey()])
	if err != nil {
		return nil, err
	}
	if p, ok := req.(protocol.PreparedMessage); ok {
		p.Prepare(version)
	}
	cn.serial++
	if err := protocol.WriteRequest(cn.stream, version, cn.serial, cn.clientID, req); err != nil {
		return nil, hungUp(err)
	}
	size, err := cn.awaitAnswer()
	if err != nil {
		return nil, err
	}
	// The whole answer is read first, so that a broken socket is never taken for a short message.
	frame := make([]byte, 8+size)
	if _, err := io.ReadFull(cn.in, frame); err != nil {
		return nil, err
	}
	_, res, err := protocol.ReadResponse(bytes.NewReader(frame), req.ApiKey(), version)
	if err == nil {
		cn.mute(throttleOf(res))
	}
	return res, err
}

func (cn *conn) roundTripRaw(req RawRequest) error {
	version, err := cn.version(req.Key, Versions{req.MinVersion, req.MaxVersion})
	if err != nil {
		return err
	}
	cn.serial++
	w := &cn.request
	w.flexible = false // the header's client id never is
	w.Int16(int16(req.Key))
	w.Int16(version)
	w.Int32(cn.serial)
	w.String(cn.clientID)
	w.flexible = req.FlexibleFrom > 0 && version >= req.FlexibleFrom
	w.NoTags()
	req.Write(w, version)
	w.NoTags()
	if err := cn.send(w, req.Valid); err != nil {
		return hungUp(err)
	}
	size, err := cn.awaitAnswer()
	if err != nil {
		return err
	}
	r := &Reader{in: cn.in, left: 8 + size, flexible: w.flexible}
	r.Int64() // the size and the serial number
	r.SkipTags()
	req.Read(r, version)
	r.SkipTags()
	cn.mute(r.throttle)
	return r.Finish()
}

// ErrHungUp means that the broker, or something on the way to it, closed the connection in place of an answer.
var ErrHungUp = errors.New("the connection ended before an answer")

func hungUp(err error) error {
	if errors.Is(err, errExpired) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrHungUp, err)
}

// awaitAnswer checks the 8 bytes that start an answer, leaves them unread, and returns the size of the rest.
func (cn *conn) awaitAnswer() (int, error) {
	head, err := cn.in.Peek(8)
	if err != nil {
		return 0, hungUp(err)
	}
	size, serial := int32(binary.BigEndian.Uint32(head)), int32(binary.BigEndian.Uint32(head[4:]))
	if serial != cn.serial || size < 4 {
		return 0, errors.New("the answer is not in Kafka's protocol")
	}
	if size > maxResponse {
		return 0, fmt.Errorf("the answer has %d bytes; the limit is %d", size, maxResponse)
	}
	return int(size) - 4, nil
}

func timedOut(err error) bool {
	return errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded)
}
