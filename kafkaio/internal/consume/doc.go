// Package consume reads topics for the inbox: as a member of a consumer group, and outside it for replays.
package consume
