package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"github.com/segmentio/kafka-go/compress"
)

// maxZstdWindow is what zstd's highest level uses.
const maxZstdWindow = 128 << 20

// Readers are kept because making one costs more than a small batch does.
var gzipReaders, lz4Readers, zstdReaders sync.Pool

// decompress returns a batch's records. It gives up with errTooLarge on passing limit.
func decompress(codec int, compressed []byte, limit int) (data []byte, err error) {
	switch compress.Compression(codec) {
	case compress.None:
		return bytes.Clone(compressed), nil
	case compress.Snappy:
		data, err = decompressSnappy(compressed, limit)
	case compress.Gzip:
		r, ok := gzipReaders.Get().(*gzip.Reader)
		if !ok {
			r = new(gzip.Reader)
		}
		defer gzipReaders.Put(r)
		if err = r.Reset(bytes.NewReader(compressed)); err == nil {
			data, err = readUpTo(r, len(compressed), limit)
		}
	case compress.Lz4:
		r, ok := lz4Readers.Get().(*lz4.Reader)
		if !ok {
			r = lz4.NewReader(nil)
		}
		defer lz4Readers.Put(r)
		r.Reset(bytes.NewReader(compressed))
		data, err = readUpTo(r, len(compressed), limit)
	case compress.Zstd:
		r, ok := zstdReaders.Get().(*zstd.Decoder)
		if !ok {
			// With a concurrency of one it starts no goroutine, and so needs no closing.
			if r, err = zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow)); err != nil {
				return nil, err
			}
		}
		defer zstdReaders.Put(r)
		if err = r.Reset(bytes.NewReader(compressed)); err == nil {
			data, err = readUpTo(r, len(compressed), limit)
		}
	default:
		return nil, fmt.Errorf("its compression codec, %d, is unknown", codec)
	}
	if err != nil && !errors.Is(err, errTooLarge) {
		err = fmt.Errorf("its %v compression is broken: %w", compress.Compression(codec), err)
	}
	return data, err
}

func readUpTo(r io.Reader, compressedSize, limit int) ([]byte, error) {
	data := make([]byte, 0, min(4*compressedSize+512, limit)+1)
	for {
		n, err := r.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case len(data) > limit:
			return nil, errTooLarge
		case errors.Is(err, io.EOF):
			return data, nil
		case err != nil:
			return nil, err
		case len(data) == cap(data):
			data = append(make([]byte, 0, min(2*len(data), limit)+1), data...)
		}
	}
}

// xerialMagic starts Java's framing of snappy: 16 bytes of header, then blocks, each after its length.
const xerialMagic = "\x82SNAPPY\x00"

func decompressSnappy(compressed []byte, limit int) (data []byte, err error) {
	if len(compressed) < 16 || !bytes.HasPrefix(compressed, []byte(xerialMagic)) {
		return appendSnappy(nil, compressed, limit)
	}
	for rest := compressed[16:]; len(rest) > 0 && err == nil; {
		if len(rest) < 4 || int64(binary.BigEndian.Uint32(rest)) > int64(len(rest)-4) {
			return nil, io.ErrUnexpectedEOF
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		data, err = appendSnappy(data, rest[4:end], limit)
		rest = rest[end:]
	}
	return data, err
}

func appendSnappy(data, block []byte, limit int) ([]byte, error) {
	n, err := snappy.DecodedLen(block)
	if err != nil {
		return nil, err
	}
	if n > limit-len(data) {
		return nil, errTooLarge
	}
	data = slices.Grow(data, n)
	if _, err := snappy.Decode(data[len(data):len(data)+n], block); err != nil {
		return nil, err
	}
	return data[:len(data)+n], nil
}
