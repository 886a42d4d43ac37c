"""Write, to the current folder, the simulated tables that the manual's examples read."""

import numpy as np
import pandas as pd

import tsdiff_jax as td
from tsdiff_jax import series

rng, loads = np.random.default_rng(0), td.demo_table(days=21).round(1)
loads[:-24].assign(temp=(temp := rng.normal(10, 3, len(loads)).round(1))[:-24]).to_csv("load.csv")
loads[-24:][[]].assign(temp=temp[-24:]).to_csv("weather.csv")
loads.mask(rng.random(loads.shape) < 0.05).to_csv("sensors.csv")
pd.DataFrame({"sales": rng.poisson(10, 150)}, pd.date_range("2024", periods=150, name="ds")).to_csv("sales.csv")

close = pd.Series(100 * np.exp(rng.normal(0, 0.02, 300).cumsum()), pd.bdate_range("2023", periods=300, name="Date"))
bars = pd.DataFrame({"Open": close.shift(fill_value=100) * rng.lognormal(0, 0.005, 300), "Close": close})
wicks = rng.uniform(1, 1.01, (2, 300))
bars.assign(High=bars.max(axis=1) * wicks[0], Low=bars.min(axis=1) / wicks[1]).round(2).to_csv("bars.csv")

ill = rng.random(60) < 0.4
stays = pd.DataFrame({"unique_id": np.arange(60).repeat(20), "time": rng.uniform(0, 48, 1200).round(2)})
stays["variable"] = rng.choice(["HR", "Temp"], 1200)
stays["value"] = (np.where(stays["variable"] == "HR", 70, 36.5) + rng.normal(2 * ill.repeat(20))).round(1)
stays.to_csv("stays.csv", index=False)
pd.DataFrame({"unique_id": range(50), "ill": ill[:50]}).to_csv("outcomes.csv", index=False)

for seed, (name, days) in enumerate({"a": 14, "b": 14, "new": 3}.items()):
    flows = pd.DataFrame(series.city(8, days, seed=seed)[0], pd.date_range("2024", periods=24 * days, freq="h"))
    flows.add_prefix("region ").round(1).to_csv(f"{name}.csv", index_label="ds")
