package oncall

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/cellproxy/cellproxy/internal/terminal"
)

// A Listing is all the pages of an answer. It can be encoded as JSON.
type Listing interface {
	// Text is for a terminal.
	Text() string
	// Rows are for CSV. The first has the headings.
	Rows() [][]string
}

// A Progress is how far a listing has come. It is safe for concurrent use.
type Progress struct{ pages, found atomic.Int64 }

func (p *Progress) String() string {
	return fmt.Sprintf("Reading: %d pages so far, with %d found", p.pages.Load(), p.found.Load())
}

// readPages follows a command's cursor to the end, and gives each map to add.
func (p *Proxy) readPages(progress *Progress, command, domain string, options []string, add func(map[string]value)) error {
	for cursor, more := "0", true; more; more = cursor != "0" {
		reply, err := p.ask(command, append([]string{domain, cursor}, options...)...)
		if err != nil {
			return err
		}
		parts := reply.items()
		if len(parts) != 2 || parts[0].text() == "" {
			return p.errMalformed(command)
		}
		cursor = parts[0].text()
		for _, item := range parts[1].items() {
			add(item.fields())
			progress.found.Add(1)
		}
		progress.pages.Add(1)
	}
	return nil
}

// sortedOnce drops the repeats that a cursor can bring.
func sortedOnce[Items ~[]Item, Item any](items Items, compare func(a, b Item) int) Items {
	slices.SortFunc(items, compare)
	return slices.CompactFunc(items, func(a, b Item) bool { return compare(a, b) == 0 })
}

// sparseTable lays out rows with headings, less the columns that have nothing else.
func sparseTable(rows [][]string) string {
	shown := make([][]string, len(rows))
	for column, heading := range rows[0] {
		if !slices.ContainsFunc(rows[1:], func(row []string) bool { return row[column] != "" }) {
			continue
		}
		shown[0] = append(shown[0], strings.ToUpper(heading))
		for i := 1; i < len(rows); i++ {
			cell := "-"
			if rows[i][column] != "" {
				cell = printable(rows[i][column])
			}
			shown[i] = append(shown[i], cell)
		}
	}
	return terminal.Table(shown)
}
