package text

import (
	"fmt"
	"strings"
)

// Some lists a few names in full, and of more only the first three and how many follow.
func Some(names []string) string {
	if len(names) <= 4 {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:3], ", "), len(names)-3)
}
