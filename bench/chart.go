package main

import (
	"cmp"
	"fmt"
	"html"
	"slices"
	"strings"
)

// panel is a bar chart of one metric of one case.
type panel struct {
	title, unit, caseName string
	metric                metric
	bars                  []bar
}

type bar struct{ contender, label string }

var (
	aloeBar      = bar{"aloe", "Aloe"}
	franzGoBar   = bar{"franz-go", "Bare franz-go loop"}
	springBar    = bar{spring.name, spring.title}
	streamsBar   = bar{kafkaStreams.name, kafkaStreams.title}
	watermillBar = bar{"watermill", "Watermill"}
	jsonBars     = []bar{aloeBar, {"franz-go", "Hand-written loop"}, springBar, streamsBar}

	panels = []panel{
		{"JSON job on Kafka", "records a second", "json", rate, jsonBars},
		{"JSON job on Kafka, by CPU", "records for each CPU-second", "json", perCPU, jsonBars},
		{"Relay on Kafka", "records a second", "relay", rate, []bar{aloeBar, franzGoBar, springBar, watermillBar}},
		{"Relay on Kafka, exactly once", "records a second", "exactly-once", rate, []bar{aloeBar, franzGoBar, streamsBar}},
		{"Windowed count of 10,000 keys", "records a second", "windows", rate, []bar{aloeBar, streamsBar}},
		{"Relay on RabbitMQ's quorum queues", "messages a second", "rabbitmq-quorum", rate, []bar{aloeBar, {"amqp091", "Bare amqp091 loop"}, watermillBar}},
	}
)

// The chart's measures, in pixels.
const (
	margin      = 24
	panelWidth  = 440
	labelWidth  = 156
	longestBar  = 210
	titleHeight = 44
	rowHeight   = 24
)

// chart draws the panels in two columns. Every bar starts at zero, on a linear scale.
func chart(r results) string {
	var body strings.Builder
	top, bottom := margin, margin
	for i, p := range panels {
		if i%2 == 0 {
			top = bottom
		}
		bottom = max(bottom, p.draw(&body, r.heatOf(p.caseName), margin+i%2*panelWidth, top)+margin)
	}
	width, height := 2*panelWidth+margin, bottom+margin
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="#1f2328">
<title>Aloe beside its peers</title>
<rect width="%[1]d" height="%[2]d" fill="#ffffff"/>
%[3]s<text x="%[4]d" y="%[5]d" font-size="12" fill="#59636e">Longer is better, and each panel has its own scale. On %[6]s, shared with the broker.</text>
</svg>
`, width, height, &body, margin, bottom+4, html.EscapeString(r.Hardware))
}

// draw puts the longest bar first, and returns where the panel ends.
func (p panel) draw(to *strings.Builder, h heat, x, y int) int {
	fmt.Fprintf(to, `<text x="%d" y="%d" font-size="15" font-weight="bold">%s</text>`+"\n", x, y+14, html.EscapeString(p.title))
	fmt.Fprintf(to, `<text x="%d" y="%d" font-size="12" fill="#59636e">%s</text>`+"\n", x, y+32, p.unit)
	y += titleHeight
	value := func(b bar) float64 {
		if r, ok := h.find(b.contender); ok {
			return p.metric.typical(r)
		}
		return 0
	}
	bars := slices.SortedStableFunc(slices.Values(p.bars), func(a, b bar) int { return cmp.Compare(value(b), value(a)) })
	for _, b := range bars {
		colour, length, figure := "#9aa4af", 0, "no figure"
		if b == aloeBar {
			colour = "#1a7f4b"
		}
		if v := value(b); v > 0 {
			length, figure = max(int(longestBar*v/value(bars[0])), 1), p.metric.format(v)
		}
		fmt.Fprintf(to, `<text x="%d" y="%d" text-anchor="end">%s</text>`, x+labelWidth-8, y+14, html.EscapeString(b.label))
		fmt.Fprintf(to, `<rect x="%d" y="%d" width="%d" height="18" fill="%s"/>`, x+labelWidth, y, length, colour)
		fmt.Fprintf(to, `<text x="%d" y="%d">%s</text>`+"\n", x+labelWidth+length+6, y+14, figure)
		y += rowHeight
	}
	return y
}
