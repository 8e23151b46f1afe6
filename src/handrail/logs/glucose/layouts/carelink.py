"""Medtronic CareLink's CSV: sections for the pump, for each day's automatic insulin, and for the sensor."""

import numpy as np

from handrail.evaluation.clinical import DAY_MINUTES
from handrail.logs.glucose.export import METER, PORTIONS, Export
from handrail.logs.glucose.sheets import Sheet

_CYCLE_MINUTES = 5  # of the sensor, and of automatic basal doses


def read(sheet: Sheet, export: Export) -> bool:
    find = sheet.find
    date, time = find("^(date|datum|fecha|data)$"), find("^(time|zeit|hora|heure|tijd|ora)$")
    glucose, bolus = find("^sensor_?glu[ck]ose"), find("^bolus_volume_delivered")
    if not (date and time and (bolus or (glucose and find("^index$|^isig")))):
        return False
    rate, temp, suspend = find("^basal_rate"), find("^temp_basal_amount"), find("^suspend$")
    grams, exchanges = find("^bwz_carb_input_g"), find("^bwz_carb_input_ex")
    marker, selected = find("^event_marker"), find("^bolus_volume_selected")
    if len(sheet.title) > 1 and len(sheet.title[0]) > 2 and not sheet.title[1][0].startswith("-----"):
        export.owner = " ".join(sheet.title[1][1::-1]).strip()
    export.repeats = True
    export.notes.add(sheet.filled(find("^bg_reading")), METER)
    export.notes.add(sheet.filled(exchanges), PORTIONS)
    pumped = sheet.filled(bolus, selected, rate, temp, suspend, grams) | sheet.says(marker, "^(insulin|meal):")
    sensed = sheet.filled(glucose)
    if sheet.says(find("^bolus_source"), "auto_insulin").any():
        _modes(sheet[~sensed & sheet.filled(date)], export, date, time)
    sheet = export.dated(sheet[pumped | sensed], date, time)
    end = np.max(sheet.minutes + _CYCLE_MINUTES * (sensed := sheet.filled(glucose)), initial=-np.inf)
    export.glucose(sheet[sensed], glucose)

    sheet = sheet[sheet.filled(bolus, selected, rate, temp, suspend, grams, marker)]
    export.add("carbs", sheet, grams)
    # Guardian Connect's diary, which does not say what kind an insulin is.
    for kind, pattern in (("unspecified", r"^Insulin: *([\d.,]+)"), ("carbs", r"^Meal: *([\d.,]+) ?g")):
        amount = sheet.text(marker).str.extract(pattern)[0].fillna("")
        export.add(kind, sheet, marker, export.numbers(sheet, marker, amount))  # type: ignore[arg-type]
    _rates(sheet, export, rate, temp, end)
    states = sheet[sheet.filled(suspend)]
    export.add("suspend", states, suspend, ~states.says(suspend, "normal|resume"), minutes=end - states.minutes)
    _boluses(sheet[sheet.filled(bolus, selected)], export, bolus, end)
    return True


def _modes(sheet: Sheet, export: Export, date: str, time: str) -> None:
    """The programmed rates are logged in either mode, and no column says which is on, so the traces must serve.

    A change of mode leaves a row with nothing but its time. After one to manual, the rate is logged again at the
    next whole minute. Each mode has boluses of its own, and only manual has temporary rates and suspensions for lows.
    """
    find, source = sheet.find, sheet.find("^bolus_source")
    sheet = export.dated(sheet[~sheet.says(source, "auto_insulin")], date, time)
    second = np.round(60 * sheet.minutes)
    sparse = [name for name in sheet.header if not sheet.filled(name).all()]
    blank = ~sheet.filled(source, *sparse) & (second % (60 * DAY_MINUTES) > 0)
    again = sheet.filled(find("^basal_rate")) & (second % 60 == 0) & (second % 1800 > 0)  # not the schedule's own
    automatic = blank | sheet.says(source, "closed_loop")
    manual = (
        (again & np.isin(second, 60 * (second[blank] // 60 + 1)))
        | (sheet.filled(source) & ~automatic)
        | sheet.filled(find("^temp_basal_amount"))
        | sheet.says(find("^suspend$"), "low")
        | sheet.says(find("^al(ert|arm)$"), "(smartguard|auto mode) exit")
    )
    export.add("manual", sheet[manual | automatic], source, manual[manual | automatic], minutes=np.inf)


def _rates(sheet: Sheet, export: Export, rate: str | None, temp: str | None, end: float) -> None:
    """A temporary rate in U/h is echoed as a basal row, and the next one marks its end. One in percent is not."""
    rates, temps = sheet[sheet.filled(rate)], sheet[sheet.filled(temp)]
    rates = rates[np.argsort(rates.minutes, kind="stable")]
    amount, percent = export.numbers(temps, temp), temps.says(sheet.find("^temp_basal_type"), "per|pro|%")
    minutes = np.nan_to_num(export.durations(temps, sheet.find("^temp_basal_duration")))
    value, echo = export.numbers(rates, rate), np.zeros(len(rates), bool)
    start = np.append(rates.minutes, np.inf)
    for at in np.flatnonzero(~percent & (minutes > 0)):
        begin = temps.minutes[at]
        near = slice(*np.searchsorted(start, [begin - 0.1, begin + 0.1]))
        if (same := value[near] == amount[at]).any():
            echo[near] |= same
            minutes[at] = min(minutes[at], start[near.stop] - begin)
    export.add("basal", rates[~echo], rate, minutes=end - rates[~echo].minutes)
    export.add("temp", temps, temp, amount / np.where(percent, 100, 1), minutes=minutes, relative=percent)


def _boluses(sheet: Sheet, export: Export, bolus: str | None, end: float) -> None:
    """Newer pumps log a bolus twice: as it was asked for, and then, when it is over, as it was delivered."""
    source, number = sheet.find("^bolus_source"), sheet.text(sheet.find("^bolus_number"))
    delivered = sheet.filled(bolus)
    automatic, daily = sheet.says(source, "auto_basal|micro_bolus"), sheet.says(source, "auto_insulin")
    given = delivered & ~automatic & ~daily
    minutes = export.durations(sheet[given], sheet.find("^bolus_duration"))
    at_its_end = (number.isin(number[~delivered]) & (number != ""))[given]
    start = sheet[given].minutes - np.nan_to_num(minutes) * at_its_end.to_numpy()
    export.add("bolus", sheet[given], bolus, minute=start, minutes=minutes)

    doses = sheet[delivered & automatic]
    doses = doses[np.unique(doses.minutes, return_index=True)[1]]
    minutes = np.minimum(np.diff(doses.minutes, append=np.inf), _CYCLE_MINUTES).clip(1)
    export.add("temp", doses, bolus, 60 * export.numbers(doses, bolus) / minutes, minutes=minutes)
    export.add("basal", doses, bolus, 0, minutes=end - doses.minutes)
    itemised = np.isin(sheet.minutes // DAY_MINUTES, doses.minutes // DAY_MINUTES)
    export.add("daily_basal", sheet[daily & ~itemised], bolus, automatic=True)
