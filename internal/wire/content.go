package wire

import (
	"mime"
	"strings"
)

// JSON is the content type of an event that declares none.
const JSON = "application/json"

// IsJSON reports whether an event of this content type can do without a codec. Empty means [JSON].
func IsJSON(contentType string) bool {
	if contentType == "" || contentType == JSON {
		return true
	}
	media, _, _ := mime.ParseMediaType(contentType) // a faulty one is not JSON
	return media == JSON || strings.HasSuffix(media, "+json")
}
