package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"mime"
	"strings"

	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/internal/wire"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// readCorrection returns the payload that a person means for the message ref. Text is decoded as
// an editor saved it, JSON for a registry's wire format is encoded, and anything else stays exact.
func (a *Admin) readCorrection(ctx context.Context, ref string, payload []byte) ([]byte, error) {
	if len(payload) > maxCorrection {
		return nil, invalidf("the payload has %d bytes; the limit is %d", len(payload), maxCorrection)
	}
	text, notText := textfile.Decode(payload)
	asSaved := notText == nil && bytes.Equal(text, payload)
	if payload == nil || asSaved && a.registry == nil {
		return payload, nil
	}
	d, err := a.Case(ctx, ref)
	if errors.Is(err, ErrNotFound) || err == nil && d.Message == nil {
		return payload, nil // the change says what is wrong with ref
	} else if err != nil {
		return nil, err
	}
	if a.registry != nil {
		if encoded, err := a.encodeCorrection(ctx, d, payload); encoded != nil || err != nil {
			return encoded, err
		}
	}
	isText := json.Valid(text) || json.Valid(payload) // for a message that does not say what it is
	for _, h := range d.Message.Headers {
		if strings.EqualFold(string(h.Name), wire.ContentType) {
			// Schema Registry puts a zero byte and an id before JSON.
			isText = isTextType(string(h.Value)) && !bytes.HasPrefix(d.Message.Payload, []byte{0})
		}
	}
	switch {
	case asSaved, !isText:
		return payload, nil
	case notText != nil:
		return nil, invalidf("the corrected payload: %v", notText)
	case len(text) == 0:
		return nil, invalidf("the corrected payload is empty but for a byte order mark")
	}
	return text, nil
}

// isTextType reports whether contentType is that of UTF-8 text.
func isTextType(contentType string) bool {
	kind, params, _ := mime.ParseMediaType(contentType) // a malformed one is not text
	if charset := params["charset"]; charset != "" {
		return strings.EqualFold(charset, "utf-8")
	}
	return strings.HasPrefix(kind, "text/") || strings.HasSuffix(kind, "json") || strings.HasSuffix(kind, "xml")
}

// readResult decodes a result as an editor saved it.
func readResult(result []byte) ([]byte, error) {
	if len(result) > oncestore.MaxContent {
		return result, nil // to be refused for its size; it may have been cut short
	}
	text, err := textfile.Decode(result)
	if err != nil {
		return nil, invalidf("the result: %v", err)
	} else if len(text) == 0 && len(result) > 0 {
		return nil, invalidf("the result is empty but for a byte order mark")
	}
	return text, nil
}
