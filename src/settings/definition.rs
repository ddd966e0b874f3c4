//! What the table says about one setting, and the words its lines are written in.

/// A setting's type, numbered as in DescribeConfigs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Kind {
    Boolean = 1,
    String = 2,
    Int = 3,
    Short = 4,
    Long = 5,
    Double = 6,
    List = 7,
    Class = 8,
    Password = 9,
}

/// What giving a setting does. Its value is validated in every case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Honoured,
    /// It means nothing in this broker, and its help says why.
    NoEffect,
    /// Its feature is not built.
    Inactive,
    /// It asks for protection that is not built, so anything but its default stops the start.
    Refused,
}

/// What a value must be, beyond its type.
#[derive(Clone, Copy, Debug)]
pub enum Check {
    None,
    Range(i64, i64),
    /// From zero up to this.
    Fraction(f64),
    /// For a list, this binds each item.
    OneOf(&'static [&'static str]),
    AnyCaseOf(&'static [&'static str]),
    GzipLevel,
    /// `*`, or `partition:broker` pairs.
    Replicas,
    /// Where a share group starts to read.
    OffsetReset,
}

#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    pub kind: Kind,
    pub status: Status,
    pub default: Option<&'static str>,
    pub check: Check,
    /// It can change while the broker runs, once its feature is built.
    pub dynamic: bool,
    /// It is described only when it is set.
    pub internal: bool,
    /// The broker setting behind a setting of a topic or group.
    pub inherits: Option<&'static str>,
    pub help: &'static str,
}

macro_rules! constructors {
    ($($function:ident => $kind:ident),*) => {
        impl Status {
            $(pub const fn $function(self, name: &'static str) -> Definition {
                Definition::new(name, Kind::$kind, self)
            })*
        }
    };
}

constructors! {
    boolean => Boolean, string => String, int => Int, short => Short, long => Long,
    double => Double, list => List, class => Class, password => Password
}

impl Definition {
    const fn new(name: &'static str, kind: Kind, status: Status) -> Self {
        Self {
            name,
            kind,
            status,
            default: None,
            check: Check::None,
            dynamic: false,
            internal: false,
            inherits: None,
            help: "",
        }
    }

    pub const fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub const fn check(self, check: Check) -> Self {
        Self { check, ..self }
    }

    pub const fn min(self, min: i64) -> Self {
        self.range(min, i64::MAX)
    }

    pub const fn range(self, min: i64, max: i64) -> Self {
        self.check(Check::Range(min, max))
    }

    pub const fn one_of(self, choices: &'static [&'static str]) -> Self {
        self.check(Check::OneOf(choices))
    }

    pub const fn dynamic(self) -> Self {
        Self { dynamic: true, ..self }
    }

    pub const fn internal(self) -> Self {
        Self { internal: true, ..self }
    }

    pub const fn inherits(self, broker_setting: &'static str) -> Self {
        Self { inherits: Some(broker_setting), ..self }
    }

    pub const fn help(self, help: &'static str) -> Self {
        Self { help, ..self }
    }

    /// Whether a client may change this broker setting.
    pub fn is_writable(&self) -> bool {
        self.dynamic && matches!(self.status, Status::Honoured | Status::NoEffect)
    }

    pub fn is_sensitive(&self) -> bool {
        self.kind == Kind::Password
    }

    /// The values it takes, worded to follow "must be".
    pub fn expects(&self) -> String {
        let widest = match self.kind {
            Kind::Short => i16::MAX.into(),
            Kind::Int => i32::MAX.into(),
            _ => i64::MAX,
        };
        match (self.check, self.kind) {
            (Check::Range(min, i64::MAX), Kind::Long) => format!("a whole number from {min}"),
            (Check::Range(min, max), _) => format!("a whole number from {min} to {}", max.min(widest)),
            (Check::Fraction(max), _) => format!("a number from 0 to {max}"),
            (Check::OneOf(choices), Kind::List) => format!("a list of {}", choices.join(", ")),
            (Check::OneOf(choices) | Check::AnyCaseOf(choices), _) => format!("one of {}", choices.join(", ")),
            (Check::GzipLevel, _) => "a whole number from 1 to 9, or -1".into(),
            (Check::Replicas, _) => "* or a list of partition:broker pairs".into(),
            (Check::OffsetReset, _) => "earliest, latest or by_duration:PnDTnHnMn.nS".into(),
            (Check::None, Kind::Boolean) => "true or false".into(),
            (Check::None, Kind::Short | Kind::Int) => format!("a whole number up to {widest}"),
            (Check::None, Kind::Long) => "a whole number".into(),
            (Check::None, Kind::Double) => "a number".into(),
            (Check::None, Kind::List) => "a list without empty items".into(),
            (Check::None, Kind::String | Kind::Class | Kind::Password) => "text".into(),
        }
    }

    /// Why setting it changes nothing, worded to follow its name. `None` if it is honoured.
    pub fn why_idle(&self) -> Option<String> {
        match self.status {
            Status::Honoured => None,
            Status::NoEffect => Some(format!("has no effect. {}", self.help)),
            Status::Inactive | Status::Refused => Some("is inactive: this version does not have its feature.".into()),
        }
    }
}
