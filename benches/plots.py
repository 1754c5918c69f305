"""Writes small plots in villages, for timing long lists: python3 benches/plots.py COUNT W,S,E,N > plots.geojson"""

import json
import math
import random
import sys


def main() -> None:
    count, (west, south, east, north) = int(sys.argv[1]), map(float, sys.argv[2].split(","))
    dice = random.Random(1)
    villages = [(dice.uniform(west, east), dice.uniform(south, north)) for _ in range(100)]
    print('{"type": "FeatureCollection", "features": [')
    for number in range(count):
        x, y = (dice.gauss(middle, 0.04) for middle in dice.choice(villages))
        radius = dice.uniform(0.0005, 0.004)
        corners = [(radius * dice.uniform(0.8, 1.2), math.tau * index / 12) for index in range(12)]
        ring = [[round(x + reach * math.cos(turn), 8), round(y + reach * math.sin(turn), 8)] for reach, turn in corners]
        geometry = {"type": "Polygon", "coordinates": [ring + ring[:1]]}
        feature = {"type": "Feature", "properties": {"fid": number}, "geometry": geometry}
        print("," if number else "", json.dumps(feature))
    print("]}")


if __name__ == "__main__":
    main()
