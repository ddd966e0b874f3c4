//! The definition of one setting, and the builder methods in which the table is written.

/// A setting's type. The numbers are the ones that DescribeConfigs uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum ConfigType {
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

/// How far kbroker supports a setting. The value is validated whatever the status is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The setting works as its help text says.
    Honoured,
    /// The setting works as its help text says on a node of a replica set, and has no effect on a single node.
    InReplicaSet,
    /// The setting works as its help text says if `remote.storage.url` is set, and has no effect otherwise.
    WithObjectStorage,
    /// The setting has no meaning in this broker, and its help text says why.
    NoEffect,
    /// The setting belongs to a feature that is not built.
    Inactive,
    /// The setting asks for security that is not built, so any value but the default stops the start.
    Refused,
}

/// The facts about a broker that decide which settings it honours.
#[derive(Clone, Copy, Debug, Default)]
pub struct Deployment {
    pub is_in_replica_set: bool,
    pub has_object_storage: bool,
}

/// The values that a setting accepts, among the values of its type.
#[derive(Clone, Copy, Debug)]
pub enum Validator {
    /// Every value of the type is accepted.
    None,
    /// The value is an integer in this inclusive range.
    Range { min: i64, max: i64 },
    /// The value is a number from zero to `max`, inclusive.
    Fraction { max: f64 },
    /// The value is one of these strings. In a list, every item is.
    OneOf(&'static [&'static str]),
    /// The value is one of these strings, in upper or lower case.
    AnyCaseOf(&'static [&'static str]),
    /// The value is from 1 to 9, or -1 for the codec's default.
    GzipLevel,
    /// The value is `*` or a list of `partition:broker` pairs.
    ThrottledReplicas,
    /// The value is a strategy for `share.auto.offset.reset`.
    OffsetReset,
}

/// One line of the settings table.
#[derive(Debug)]
pub struct Definition {
    pub name: &'static str,
    pub config_type: ConfigType,
    pub status: Status,
    /// The default, spelled as in `server.properties`.
    pub default: Option<&'static str>,
    pub validator: Validator,
    /// Whether the setting can change while the broker runs, provided that its feature is built.
    pub dynamic: bool,
    /// Whether DescribeConfigs leaves the setting out unless it is set.
    pub internal: bool,
    /// For a setting of a topic or a group, the broker setting that supplies the default.
    pub inherits: Option<&'static str>,
    /// The description that DescribeConfigs, the console and the reference page show.
    pub help: &'static str,
}

/// Gives `Status` one constructor for each type, so that a line of the table starts as in `Honoured.int("node.id")`.
macro_rules! constructors {
    ($($function:ident => $config_type:ident),*) => {
        impl Status {
            $(pub const fn $function(self, name: &'static str) -> Definition {
                Definition::new(name, ConfigType::$config_type, self)
            })*
        }
    };
}

constructors! {
    boolean => Boolean, string => String, int => Int, short => Short, long => Long,
    double => Double, list => List, class => Class, password => Password
}

/// Each of these builder methods sets one field of the definition.
impl Definition {
    const fn new(name: &'static str, config_type: ConfigType, status: Status) -> Self {
        Self {
            name,
            config_type,
            status,
            default: None,
            validator: Validator::None,
            dynamic: false,
            internal: false,
            inherits: None,
            help: "",
        }
    }

    pub const fn default(self, text: &'static str) -> Self {
        Self { default: Some(text), ..self }
    }

    pub const fn validator(self, validator: Validator) -> Self {
        Self { validator, ..self }
    }

    pub const fn min(self, min: i64) -> Self {
        self.range(min, i64::MAX)
    }

    pub const fn range(self, min: i64, max: i64) -> Self {
        self.validator(Validator::Range { min, max })
    }

    pub const fn fraction_up_to(self, max: f64) -> Self {
        self.validator(Validator::Fraction { max })
    }

    pub const fn one_of(self, choices: &'static [&'static str]) -> Self {
        self.validator(Validator::OneOf(choices))
    }

    pub const fn any_case_of(self, choices: &'static [&'static str]) -> Self {
        self.validator(Validator::AnyCaseOf(choices))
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
}

impl Definition {
    /// Returns whether a client may change this broker setting.
    pub fn is_writable(&self) -> bool {
        self.dynamic && !matches!(self.status, Status::Inactive | Status::Refused)
    }

    /// Returns whether the value is a secret, which no message or description may show.
    pub fn is_sensitive(&self) -> bool {
        self.config_type == ConfigType::Password
    }

    /// Describes the valid values, in words that can follow "must be".
    pub fn valid_values(&self) -> String {
        let type_max = match self.config_type {
            ConfigType::Short => i16::MAX.into(),
            ConfigType::Int => i32::MAX.into(),
            _ => i64::MAX,
        };
        match self.validator {
            Validator::Range { min, max: i64::MAX } if self.config_type == ConfigType::Long => {
                format!("a whole number from {min}")
            }
            Validator::Range { min, max } => format!("a whole number from {min} to {}", max.min(type_max)),
            Validator::Fraction { max } => format!("a number from 0 to {max}"),
            Validator::OneOf(choices) if self.config_type == ConfigType::List => {
                format!("a list of {}", choices.join(", "))
            }
            Validator::OneOf(choices) | Validator::AnyCaseOf(choices) => format!("one of {}", choices.join(", ")),
            Validator::GzipLevel => "a whole number from 1 to 9, or -1".into(),
            Validator::ThrottledReplicas => "* or a list of partition:broker pairs".into(),
            Validator::OffsetReset => "earliest, latest or by_duration:PnDTnHnMn.nS".into(),
            Validator::None => match self.config_type {
                ConfigType::Boolean => "true or false".into(),
                ConfigType::Short | ConfigType::Int => format!("a whole number up to {type_max}"),
                ConfigType::Long => "a whole number".into(),
                ConfigType::Double => "a number".into(),
                ConfigType::List => "a list without empty items".into(),
                ConfigType::String | ConfigType::Class | ConfigType::Password => "text".into(),
            },
        }
    }

    /// Says why the setting changes nothing, in words that can follow its name. Returns `None` for an honoured setting.
    pub fn why_ignored(&self, deployment: Deployment) -> Option<String> {
        match self.status {
            Status::Honoured => None,
            Status::InReplicaSet if deployment.is_in_replica_set => None,
            Status::InReplicaSet => {
                Some("has no effect on a single node. It is for a replica set; see replication.etcd.endpoints.".into())
            }
            Status::WithObjectStorage if deployment.has_object_storage => None,
            Status::WithObjectStorage => Some("has no effect without object storage; see remote.storage.url.".into()),
            Status::NoEffect => Some(format!("has no effect. {}", self.help)),
            Status::Inactive | Status::Refused => Some("is inactive: this version does not have its feature.".into()),
        }
    }

    /// Returns the notice for a client that sets this setting at run time, or `None` for an honoured setting.
    pub fn notice_if_ignored(&self, deployment: Deployment) -> Option<String> {
        let reason = self.why_ignored(deployment)?;
        Some(format!("{} {reason}", self.name))
    }
}
