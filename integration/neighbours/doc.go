// Package neighbours tests Postroom beside the libraries and systems that its users already run.
// It is a module of its own so that none of them enters an application's module graph.
package neighbours
