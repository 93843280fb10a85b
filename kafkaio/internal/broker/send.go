package broker

import (
	"bufio"
	"errors"
	"io"
)

// Without Write on its transactional id nothing fences a replaced relay, so it checks itself. This package asks the
// lease, which reads the monotonic and the wall clock, just before it writes a request's last byte. A connection whose
// request is given up is reset, so that the kernel does not deliver the rest later.

var errExpired = errors.New("the request was not sent, because its sender's lease has ended")

// send writes a raw request. If valid is set, it completes the request only if that reports true.
func (cn *conn) send(request *Writer, valid func() bool) error {
	if cn.out == nil {
		cn.out = bufio.NewWriterSize(nil, 32<<10)
	}
	if valid == nil {
		cn.out.Reset(cn.stream)
	} else {
		cn.checked = checkedWriter{stream: cn.stream, size: 4 + request.size(), valid: valid}
		cn.out.Reset(&cn.checked)
	}
	return request.flush(cn.out)
}

// smallRequest fits in an empty socket buffer, so writing it does not wait for the network.
const smallRequest = 8 << 10

// A checkedWriter passes on one request, and asks valid just before the write that completes it.
// A broker ignores a request until it is whole.
type checkedWriter struct {
	stream        io.Writer
	size, written int
	valid         func() bool
}

func (w *checkedWriter) Write(p []byte) (n int, err error) {
	if w.written += len(p); w.written < w.size {
		return w.stream.Write(p)
	}
	if w.size > smallRequest { // the write may wait, so the check comes after all but its last byte
		if n, err = w.stream.Write(p[:len(p)-1]); err != nil {
			return n, err
		}
	}
	if !w.valid() {
		return n, errExpired
	}
	last, err := w.stream.Write(p[n:])
	return n + last, err
}
