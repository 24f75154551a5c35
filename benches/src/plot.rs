//! Latency and bandwidth against size, as SVG.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::coord::Shift;
use plotters::prelude::*;

use crate::cases::size_name;

const PANEL: (u32, u32) = (460, 300);
const COLUMNS: usize = 2;
const FONT: &str = "sans-serif";
const GREY: RGBColor = RGBColor(120, 120, 120);
const RUST: RGBColor = RGBColor(206, 66, 23);

/// Both programs' figures, by size.
pub struct Panel {
    pub title: String,
    pub unit: &'static str,
    pub ucx: Vec<(usize, f64)>,
    pub ours: Vec<(usize, f64)>,
}

pub fn draw(path: &Path, panels: &[Panel]) -> Result<()> {
    let rows = panels.len().div_ceil(COLUMNS);
    let size = (PANEL.0 * COLUMNS as u32, PANEL.1 * rows as u32);
    let page = SVGBackend::new(path, size).into_drawing_area();
    page.fill(&WHITE)?;
    for (area, panel) in page.split_evenly((rows, COLUMNS)).iter().zip(panels) {
        panel.draw(area)?;
    }
    page.present().with_context(|| format!("cannot write {}", path.display()))
}

impl Panel {
    fn draw(&self, area: &DrawingArea<SVGBackend<'_>, Shift>) -> Result<()> {
        let points = || self.ucx.iter().chain(&self.ours);
        let largest = points().map(|(size, _)| size.ilog2()).max().unwrap_or(1);
        let values = || points().map(|&(_, value)| value);
        let (least, most) = (values().fold(f64::MAX, f64::min), values().fold(0.0, f64::max));
        let mut chart = ChartBuilder::on(area)
            .caption(&self.title, (FONT, 18))
            .margin(10)
            .margin_right(25)
            .x_label_area_size(25)
            .y_label_area_size(70)
            .build_cartesian_2d(0..largest, (least / 1.5..most * 1.5).log_scale())?;
        chart
            .configure_mesh()
            .max_light_lines(1)
            .light_line_style(TRANSPARENT)
            .x_labels(8)
            .x_label_formatter(&|power| size_name(1 << power))
            .y_label_formatter(&|value| format!("{}", *value as f32))
            .y_desc(self.unit)
            .label_style((FONT, 13))
            .draw()?;
        for (name, points, colour) in [("UCX", &self.ucx, GREY), ("Ucxide", &self.ours, RUST)] {
            let style = colour.stroke_width(2);
            let line = points.iter().map(|&(size, value)| (size.ilog2(), value));
            chart
                .draw_series(LineSeries::new(line, style))?
                .label(name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        Ok(legend.position(SeriesLabelPosition::UpperLeft).label_font((FONT, 14)).draw()?)
    }
}
