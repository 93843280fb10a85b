package broker

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
)

// A recordingConn keeps what is written to it.
type recordingConn struct {
	net.Conn
	got bytes.Buffer
}

func (c *recordingConn) Write(p []byte) (int, error) { return c.got.Write(p) }

func TestRequestIsCompletedOnlyWhileValid(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, smallRequest - 4, smallRequest, 32<<10 - 4, 32<<10 - 3, 1 << 20} {
		for _, valid := range []bool{true, false} {
			stream, body, askedAt := &recordingConn{}, bytes.Repeat([]byte{7}, size), -1
			var request Writer
			request.Borrow(body)
			err := (&conn{stream: stream}).send(&request, func() bool {
				askedAt = stream.got.Len()
				return valid
			})
			wantAt := 0
			if 4+size > smallRequest {
				wantAt = 4 + size - 1
			}
			if askedAt != wantAt {
				t.Errorf("%d bytes: it asked after %d, want %d", size, askedAt, wantAt)
			}
			if valid && (err != nil || !bytes.Equal(stream.got.Bytes()[4:], body)) || !valid && (!errors.Is(err, errExpired) || stream.got.Len() != askedAt) {
				t.Errorf("%d bytes, valid %t: %d were written, with the error %v", size, valid, stream.got.Len(), err)
			}
		}
	}
}

func TestRequestThatIsGivenUpIsNotDeliveredLater(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer listener.Close()
	socket, err := net.Dial("tcp", listener.Addr().String())
	testenv.Must(t, err)
	peer, err := listener.Accept()
	testenv.Must(t, err)
	defer peer.Close()

	// The peer reads nothing yet, so most of this stays in the sender's kernel.
	testenv.Must(t, socket.(*net.TCPConn).SetWriteBuffer(1<<20))
	testenv.Must(t, peer.(*net.TCPConn).SetReadBuffer(4<<10))
	testenv.Must(t, socket.SetDeadline(time.Now().Add(testenv.Patience)))
	const size = 200 << 10
	cn := &conn{socket: socket, stream: socket}
	ctx, giveUp := context.WithCancel(t.Context())
	defer giveUp()
	_ = cn.within(ctx, func() error {
		_, err := socket.Write(make([]byte, size))
		testenv.Must(t, err)
		giveUp()
		_, err = socket.Read(make([]byte, 1))
		return err
	})
	if n, err := io.Copy(io.Discard, peer); n == size {
		t.Errorf("the whole request arrived after it was given up (%v)", err)
	}
}
