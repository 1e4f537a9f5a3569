//! Licences.

use muster_model::LicenseCount;
use muster_wire::query::Form;

use crate::field::{Field, Kind};
use crate::table::present;
use crate::value::Style;
use crate::view::View;
use crate::{Result, json};

struct License {
    configured: LicenseCount,
    used: u32,
    reserved: u32,
}

const KIND: Kind<License> = Kind {
    noun: "license",
    tables: &[&[
        Field::extra("Name", "name", |row| (&row.configured.name).into()),
        Field::extra("Total", "how many there are", |row| row.configured.count.into()),
        Field::extra("Used", "how many jobs hold", |row| row.used.into()),
        Field::extra("Free", "how many are left", |row| row.configured.count.saturating_sub(row.used).into()),
        Field::extra("Reserved", "how many reservations hold now", |row| row.reserved.into()),
    ]],
    style: Style::Record,
    record: "LicenseName={Name}\n    Total={Total} Used={Used} Free={Free} Reserved={Reserved} Remote=no",
    spaced: false,
    json: &json::LICENSES,
};

pub fn licenses(view: View, name: Option<&str>, form: &Form) -> Result {
    let outlook = &view.snapshot.outlook;
    let row = |configured: &LicenseCount| {
        let used =
            outlook.machine().license_id(&configured.name).map_or(0, |id| outlook.ledger().licenses_held(id));
        let active =
            view.reservations().filter(|(it, _)| it.is_active(view.now)).flat_map(|(it, _)| &it.licenses);
        let reserved =
            active.filter(|it| it.name == configured.name).map(|it| it.count).fold(0, u32::saturating_add);
        License { configured: configured.clone(), used, reserved }
    };
    let wanted = view.config.licenses.iter().filter(|license| name.is_none_or(|name| *license.name == *name));
    present(view, &KIND, &wanted.map(row).collect::<Vec<_>>(), form)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_table_is_consistent() {
        super::KIND.assert_consistent();
    }
}
