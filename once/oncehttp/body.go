package oncehttp

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"slices"
	"strings"
)

var errConsumed = errors.New("something read the request's body before this handler; have it put back r.Body, and set r.ContentLength if it changes the body")

// readBody returns the whole body, which is never nil. It refuses what an outer handler has left of one,
// which could be the same for different requests. The refusal's cause is then errConsumed.
func readBody(w http.ResponseWriter, r *http.Request, limit int64) ([]byte, *problem) {
	tooLarge := func(limit int64) *problem {
		return refuse(http.StatusRequestEntityTooLarge, "body_too_large", fmt.Sprintf("The body is over the limit of %d bytes.", limit))
	}
	if r.ContentLength > limit {
		return nil, tooLarge(limit)
	}
	body, err := []byte{}, error(nil)
	from := sourceOf(r.Body)
	begun, known := from.begun()
	if r.Body != nil {
		body, err = io.ReadAll(http.MaxBytesReader(w, r.Body, limit))
	}
	if over, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return nil, tooLarge(over.Limit)
	}
	if err != nil && !errors.Is(err, http.ErrBodyReadAfterClose) {
		// Not 400, which would tell the client that sending it again is pointless.
		return nil, refuse(http.StatusRequestTimeout, "body_incomplete", "The body did not arrive whole, and nothing was done. Send the request again.")
	}
	length := r.ContentLength
	if received, ok := from.streamLength(); ok && err == nil {
		length = received
	}
	// Middleware that decompresses or rewrites a body seldom corrects the length.
	changed := (r.Header.Get("Content-Encoding") != "" || from.replaced()) && looksWhole(r, body)
	switch {
	case err != nil, begun, int64(len(body)) < length && !changed:
		return nil, refuse(http.StatusInternalServerError, "body_consumed", "The server could not read the body, and nothing was done.").because(errConsumed)
	case length < 0 && !known && !looksWhole(r, body):
		return nil, refuse(http.StatusLengthRequired, "length_required", "The body is empty or incomplete, and nothing was done. Send it with a Content-Length.").because(errConsumed)
	}
	return body, nil
}

// looksWhole reports whether body could be all that the request's Content-Type announces.
func looksWhole(r *http.Request, body []byte) bool {
	kind, params, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	switch {
	case len(bytes.TrimSpace(body)) == 0:
		return false
	case r.Header.Get("Content-Encoding") != "":
		return true
	case kind == "application/json", strings.HasSuffix(kind, "+json"):
		return json.Valid(body)
	case strings.HasPrefix(kind, "multipart/"):
		return bytes.HasPrefix(bytes.TrimSpace(body), []byte("--"+params["boundary"]))
	}
	return true
}

// parsedForm returns what stands for a body that an outer handler parsed as a form, or nil if none did.
// It is the encoded values, and then a line with the digest of each file.
func parsedForm(r *http.Request) ([]byte, error) {
	form := []byte(r.PostForm.Encode())
	if r.MultipartForm != nil {
		for _, name := range slices.Sorted(maps.Keys(r.MultipartForm.File)) {
			for _, file := range r.MultipartForm.File[name] {
				sum, err := digestOf(file)
				if err != nil {
					return nil, fmt.Errorf("read an uploaded file: %w", err)
				}
				form = fmt.Appendf(form, "\n%q %q %q %x", name, file.Filename, file.Header.Get("Content-Type"), sum)
			}
		}
	}
	if len(form) == 0 {
		return nil, nil
	}
	return form, nil
}

func digestOf(header *multipart.FileHeader) ([]byte, error) {
	file, err := header.Open()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, file)
	return sum.Sum(nil), err
}
