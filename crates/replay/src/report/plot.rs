//! Plots as inline SVG. The page's style sheet gives each series its colour, by the name of its trial.

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 280.0;
const LEFT: f64 = 58.0;
const RIGHT: f64 = WIDTH - 20.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = HEIGHT - 46.0;

/// How many steps a linear axis has at most.
const STEPS: f64 = 5.0;

/// The units that spans of time are ticked in.
const TIME_UNITS: [(f64, &str); 4] = [(86_400.0, "d"), (3600.0, "h"), (60.0, "min"), (1.0, "s")];

pub struct Axis {
    is_logarithmic: bool,
    least: f64,
    most: f64,
    ticks: Vec<(f64, String)>,
}

pub struct Plot {
    x: Axis,
    y: Axis,
    /// What the horizontal axis shows.
    caption: &'static str,
    marks: String,
}

impl Axis {
    /// From zero to a round number that is at least `most`.
    pub fn linear(most: f64, label: impl Fn(f64) -> String) -> Self {
        let least_step = (most / STEPS).max(1.0);
        let power = 10f64.powf(least_step.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|it| it * power).into_iter().find(|&step| step >= least_step);
        let step = step.unwrap_or(10.0 * power);
        let steps = (most / step).ceil().max(1.0);
        let ticks = (0..=steps as u32).map(|at| f64::from(at) * step).map(|it| (it, label(it))).collect();
        Self { is_logarithmic: false, least: 0.0, most: steps * step, ticks }
    }

    pub fn shares() -> Self {
        Self::linear(100.0, |percent| format!("{percent}%")).scaled(0.01)
    }

    pub fn seconds(most: f64) -> Self {
        let (unit, name) =
            TIME_UNITS.into_iter().find(|&(unit, _)| most >= 3.0 * unit).unwrap_or(TIME_UNITS[3]);
        Self::linear(most / unit, |it| format!("{it} {name}")).scaled(unit)
    }

    /// From 1, with those of the `ticks` that are in range.
    pub fn logarithmic(most: f64, ticks: impl IntoIterator<Item = (f64, String)>) -> Self {
        Self { is_logarithmic: true, least: 1.0, most: 10.0, ticks: ticks.into_iter().collect() }
            .ending_at(most.max(10.0))
    }

    /// Group `n` lies between `n` and `n + 1`.
    pub fn groups(labels: impl Iterator<Item = String>) -> Self {
        let ticks: Vec<_> = labels.zip(0..).map(|(label, at)| (f64::from(at) + 0.5, label)).collect();
        Self { is_logarithmic: false, least: 0.0, most: ticks.len() as f64, ticks }
    }

    pub fn ending_at(mut self, most: f64) -> Self {
        self.ticks.retain(|&(tick, _)| tick <= most);
        Self { most, ..self }
    }

    fn scaled(mut self, factor: f64) -> Self {
        self.ticks.iter_mut().for_each(|(tick, _)| *tick *= factor);
        Self { most: self.most * factor, ..self }
    }

    fn place(&self, value: f64, from: f64, to: f64) -> f64 {
        let scale = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let part = (scale(value.clamp(self.least, self.most)) - scale(self.least))
            / (scale(self.most) - scale(self.least));
        from + part * (to - from)
    }
}

/// Every `tip` and label has to be fit for HTML already.
impl Plot {
    pub fn new(x: Axis, y: Axis, caption: &'static str) -> Self {
        Self { x, y, caption, marks: String::new() }
    }

    pub fn line(&mut self, series: &str, points: impl Iterator<Item = (f64, f64)>) {
        let points: Vec<_> = points.map(|it| self.place(it)).map(|(x, y)| format!("{x:.1},{y:.1}")).collect();
        self.marks += &format!(r#"<polyline class="{series}" points="{}"/>"#, points.join(" "));
    }

    pub fn bar(&mut self, series: &str, (from, to): (f64, f64), value: f64, tip: &str) {
        let ((left, top), (right, _)) = (self.place((from, value)), self.place((to, value)));
        let (width, height) = (right - left - 1.0, BOTTOM - top);
        self.marks += &format!(
            r#"<rect class="{series}" x="{left:.1}" y="{top:.1}" width="{width:.1}" height="{height:.1}" rx="1.5"><title>{tip}</title></rect>"#
        );
    }

    pub fn dot(&mut self, series: &str, point: (f64, f64), tip: &str) {
        let (x, y) = self.place(point);
        self.marks += &format!(
            r#"<circle class="{series}" cx="{x:.1}" cy="{y:.1}" r="3"><title>{tip}</title></circle>"#
        );
    }

    pub fn svg(&self, title: &str) -> String {
        let mut svg = format!(r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">"#);
        let text = |class: &str, x: f64, y: f64, text: &str| {
            format!(r#"<text class="{class}" x="{x:.1}" y="{y:.1}">{text}</text>"#)
        };
        for (value, label) in &self.y.ticks {
            let y = self.y.place(*value, BOTTOM, TOP);
            svg += &format!(r#"<path d="M{LEFT} {y:.1}H{RIGHT}"/>{}"#, text("y", LEFT - 8.0, y + 4.0, label));
        }
        let class = if self.x.ticks.len() > 7 { "x dense" } else { "x" };
        for (value, label) in &self.x.ticks {
            let x = self.x.place(*value, LEFT, RIGHT);
            svg += &format!(r#"<path d="M{x:.1} {BOTTOM}v5"/>{}"#, text(class, x, BOTTOM + 19.0, label));
        }
        svg + &text("x", f64::midpoint(LEFT, RIGHT), HEIGHT - 5.0, self.caption) + &self.marks + "</svg>"
    }

    fn place(&self, (x, y): (f64, f64)) -> (f64, f64) {
        (self.x.place(x, LEFT, RIGHT), self.y.place(y, BOTTOM, TOP))
    }
}
